# Mistakes that can be named at once, before a kernel is built. `0sim check`
# has the last word on the settings.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.services.zerosim;
  show = builtins.toJSON;
  inherit (import ./types.nix { inherit lib; }) isBetween;
  inherit (pkgs.stdenv.hostPlatform) system;

  forPlatform = [
    {
      assertion = system == "x86_64-linux";
      message = "services.zerosim needs x86_64-linux, and this machine is ${system}.";
    }
    {
      assertion = !config.zramSwap.enable;
      message = "services.zerosim: zramSwap.enable = true would take the pages meant for thin swap.";
    }
    {
      assertion = !(config.boot.zswap.enable or false);
      message = "services.zerosim: boot.zswap.enable = true clashes with services.zerosim.zswap.";
    }
    {
      assertion =
        cfg.swap.disk != null
        -> builtins.match "/dev/disk/by-(id|path|partuuid|partlabel)/.+" cfg.swap.disk != null;
      message = "services.zerosim.swap: disk = ${show cfg.swap.disk} may be another disk after a reboot. Use a path under /dev/disk/by-id, by-path, by-partuuid or by-partlabel.";
    }
    {
      assertion = isBetween "64M" "15T" cfg.swap.size;
      message = "services.zerosim.swap: size = ${show cfg.swap.size} is not from 64M to 15T.";
    }
    {
      assertion = cfg.swap.wipe -> cfg.swap.disk != null;
      message = "services.zerosim.swap: wipe = true needs a disk.";
    }
    {
      assertion =
        cfg.metrics.openFirewall
        -> builtins.match "127\\..*|localhost|[[]::1]" cfg.metrics.listenAddress == null;
      message = "services.zerosim.metrics: openFirewall is of no use with listenAddress = ${show cfg.metrics.listenAddress}, which only this machine can reach.";
    }
    {
      assertion = cfg.slurm.enable -> config.services.slurm.controlMachine != null;
      message = "services.zerosim.slurm: enable = true needs a controller.";
    }
  ];

  forTarget =
    name: target:
    let
      check = assertion: problem: {
        inherit assertion;
        message = "services.zerosim.targets.${lib.strings.escapeNixIdentifier name}: ${problem}";
      };
      inherit (target) cpus nodes pin;

      checkSize =
        option: least: most:
        check (isBetween least most
          target.${option}
        ) "${option} = ${show target.${option}} is not from ${least} to ${most}.";
      # `isSet` says whether the option has a value that needs the other.
      needs =
        option: isSet: other: holds:
        check (isSet -> holds) "${option} = ${show target.${option}} needs ${other}.";
      needsVirtualClock =
        option: isSet: needs option isSet "clock = \"virtual\"" (target.clock == "virtual");
      # A checkpoint may bring one.
      mayHaveDisk = target.scratchDisk != null || target.from != null;
      needsDisk = option: isSet: needs option isSet "a scratchDisk" mayHaveDisk;
    in
    [
      (check (builtins.match "[A-Za-z0-9][A-Za-z0-9._-]{0,63}" name != null)
        "a name has up to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit."
      )
      (checkSize "memory" "256M" "65502G")
      (checkSize "scratchDisk" "1M" "15T")
      (needsVirtualClock "drift" (target.drift != null))
      (needsVirtualClock "idle" (target.idle == "skip"))
      (needsVirtualClock "looseClock" target.looseClock)
      (needsVirtualClock "profile" target.profile)
      (needs "profileInterval" (target.profileInterval != null) "profile = true" target.profile)
      (needsDisk "memoryLimit" (target.memoryLimit != null))
      (needsDisk "slowDisk" (lib.any (value: value != null) (lib.attrValues target.slowDisk)))
      (check (
        lib.mod cpus (lib.min cpus nodes) == 0
      ) "cpus = ${show cpus} cannot be divided evenly among nodes = ${show nodes}.")
      (check (
        pin != [ ] -> lib.length pin >= cpus
      ) "pin = ${show pin} has too few CPUs for cpus = ${show cpus}.")
      (check (lib.allUnique pin) "pin = ${show pin} repeats a CPU.")
      (check (
        target.workload != null -> target.command == [ ]
      ) "workload = ${show target.workload} cannot go with command = ${show target.command}.")
    ];
in
{
  config = lib.mkIf cfg.enable {
    assertions = forPlatform ++ lib.concatLists (lib.mapAttrsToList forTarget cfg.targets);
  };
}
