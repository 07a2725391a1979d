# Has disko's scripts check the disk before they write to it. nixos-anywhere runs
# them without asking, and disko's own hooks come only after the wipe.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  inherit (config.services.zerosim) box;
  inherit (import ../types.nix { inherit lib; }) bytes;

  # The boot partitions take a little over 1G, and swap needs the rest.
  leastGiB = builtins.ceil (bytes box.rootSize / bytes "1G") + 3;

  guarded =
    tools:
    lib.mkOption {
      internal = true;
      type = lib.types.package;
      apply =
        script:
        pkgs.writeShellScript "check-and-${script.name}" ''
          PATH=${lib.concatMapStrings (tool: "${lib.getBin tool}/bin:") tools}$PATH \
            "$BASH" ${./check-disk.sh} ${lib.escapeShellArg box.disk} ${toString leastGiB} &&
            exec ${script} "$@"
        '';
    };

  tools = [
    pkgs.coreutils
    pkgs.gnugrep
    pkgs.gnused
    pkgs.lvm2
    pkgs.util-linux
  ];
in
{
  options.system.build = {
    diskoScript = guarded tools;
    formatScript = guarded tools;
    diskoScriptNoDeps = guarded [ ];
    formatScriptNoDeps = guarded [ ];
  };
}
