# The tuning that is applied after boot. The data files give their own reasons.
{ config, lib, ... }:
let
  cfg = config.services.zerosim;
  data = import ../pkgs/shared/data.nix { inherit lib; };

  rules = data.lines ../pkgs/zerosim/tuning/tmpfiles.conf;
  hugePages = "/sys/kernel/mm/transparent_hugepage/enabled";
  withoutHugePages =
    rule: if lib.hasInfix hugePages rule then "w ${hugePages} - - - - never" else rule;
in
{
  config = lib.mkIf cfg.enable {
    boot.kernel.sysctl = lib.mapAttrs (_: lib.mkDefault) (
      data.assignments ../pkgs/zerosim/tuning/sysctl.conf
    );

    systemd.tmpfiles.rules = if cfg.tuning.hugePages then rules else map withoutHugePages rules;

    # Target time follows the TSC, so a CPU that slows down looks like a slower target.
    # Above mkDefault, at which an older hardware-configuration.nix asks for powersave.
    powerManagement.cpuFreqGovernor = lib.mkIf (cfg.tuning.governor != null) (
      lib.mkOverride 900 cfg.tuning.governor
    );

    # Its scanner would take CPU time from targets, and save them nothing.
    hardware.ksm.enable = lib.mkDefault cfg.tuning.ksm;
  };
}
