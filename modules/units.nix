# The command, and the same unit files that every platform runs.
#
# A target has no unit of its own here: it is an instance of zerosim-target@,
# which zerosim-targets starts and stops. So a rebuild has nothing to restart.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.services.zerosim;
  data = import ../pkgs/shared/data.nix { inherit lib; };
  units = ../pkgs/zerosim/units;

  tools = [
    config.services.lvm.package
    pkgs.kmod
    pkgs.util-linux
  ];

  # NixOS makes a drop-in of this. It ignores a unit's own [Install] section.
  toDropIn =
    file: _:
    lib.nameValuePair (lib.removeSuffix ".service" file) rec {
      wantedBy = lib.concatMap (lib.splitString " ") (data.valuesOf "WantedBy" (units + "/${file}"));
      # A rebuild retries a failed unit only through its target, and waits only for that.
      # DefaultDependencies=no would leave the two unordered, and a second failure unreported.
      before = wantedBy;
      path = tools;
    };
in
{
  config = lib.mkIf cfg.enable {
    environment.systemPackages = [ cfg.package ];

    systemd.packages = [ cfg.package ];
    systemd.services = lib.mkMerge [
      (lib.mapAttrs' toDropIn (builtins.readDir units))
      {
        # For the target's command. Unlike /run/current-system, a rebuild leaves it as it is.
        "zerosim-target@".path = lib.mkBefore [ config.system.path ];
        # In one step. By default it would be down, and targets unguarded, for all of the activation.
        zerosim-guard.stopIfChanged = false;
      }
    ];

    services.lvm = {
      enable = true;
      # Despite its name, this is what gives LVM dm-thin and thin_check at all.
      boot.thin.enable = true;
    };
  };
}
