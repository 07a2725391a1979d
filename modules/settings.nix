# /etc/0sim/platform.toml, which tells 0sim about the swap and the targets.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.services.zerosim;
  inherit (import ./names.nix { inherit lib; }) toKeys;

  # TOML has no null, and 0sim has a default for whatever is left out.
  omitUnset = lib.filterAttrs (_: value: value != null && value != [ ] && value != { });

  image =
    kernel:
    if kernel ? modDirVersion then
      "${
        pkgs.callPackage ../pkgs/guest/kernel.nix {
          inherit kernel;
          inherit (cfg) withVmlinux;
        }
      }/boot/vmlinuz"
    else
      "${kernel}";

  # As in `--slow-memory read=300ns,max-epoch=1ms`.
  toKeyValues =
    settings:
    let
      pairs = lib.mapAttrsToList (name: value: "${name}=${value}") (toKeys (omitUnset settings));
    in
    if pairs == [ ] then null else lib.concatStringsSep "," pairs;

  toSettings =
    target:
    toKeys (
      omitUnset (
        removeAttrs target [ "slowEvents" ]
        // {
          kernel = lib.mapNullable image target.kernel;
          # Nix would copy a path to the store, where nothing can write and anybody can read.
          from = lib.mapNullable toString target.from;
          share = map toString target.share;
          slowDisk = toKeyValues target.slowDisk;
          slowEvent = target.slowEvents;
          slowMemory = toKeyValues target.slowMemory;
        }
      )
    );

  swap = omitUnset cfg.swap;
  file = (pkgs.formats.toml { }).generate "platform.toml" {
    inherit swap;
    targets = lib.mapAttrs (_: toSettings) cfg.targets;
  };
in
{
  config = lib.mkIf cfg.enable {
    environment.etc."0sim/platform.toml".source = file;

    # What 0sim would refuse fails the build, and so never reaches the running system.
    system.checks = [
      (pkgs.runCommand "check-0sim-settings" { } ''
        ${lib.getExe cfg.package} check ${file}
        touch $out
      '')
    ];

    # Both are safe to restart while targets run.
    systemd.services = {
      zerosim-swap.restartTriggers = [ (builtins.toJSON swap) ];
      zerosim-targets.restartTriggers = [ file ];
    };
  };
}
