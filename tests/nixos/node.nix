# The NixOS module for one entry of tests/appliance/nodes.toml.
node:
{ lib, pkgs, ... }:
let
  names = import ../../modules/names.nix { inherit lib; };
  settings =
    name:
    let
      file = lib.importTOML (../appliance/settings + "/${name}.toml");
    in
    file // { targets = lib.mapAttrs (_: names.ofKeys) (file.targets or { }); };

  rebuild = name: {
    configuration.services.zerosim = {
      swap = lib.mkForce ((settings name).swap or { });
      targets = lib.mkForce (settings name).targets;
    };
  };

  disk = serial: size: {
    inherit size;
    driveConfig.deviceExtraOpts = { inherit serial; };
  };
in
{
  imports = [
    ../../modules
    { services.zerosim = settings node.settings; }
  ];

  services.zerosim = {
    enable = true;
    metrics.enable = true;
    # An emulator does not speculate.
    disableMitigations = true;
  };

  specialisation = lib.genAttrs node.rebuilds rebuild;
  system.switch.enable = true;

  virtualisation = {
    cores = 1;
    memorySize = node.memory;
    emptyDiskImages = lib.mapAttrsToList disk node.disks;
    # These come after the driver's own -machine and -cpu, and so win.
    qemu.options = [
      "-machine accel=tcg"
      "-cpu max,phys-bits=46,la57=off,erms=off,fsrm=off"
    ]
    ++ lib.optional node.exact "-icount shift=0";
  };

  boot = {
    kernelPatches = import ../../pkgs/kernel-0sim/emulator.nix { inherit lib; };
    # Last, because the driver asks for clocksource=acpi_pm.
    kernelParams = lib.mkAfter (
      [
        "clocksource=tsc"
        "tsc=reliable"
        "no_timer_check"
      ]
      ++ lib.optional node.exact "tsc_early_khz=1000000"
    );
    # The driver would panic the node where an appliance only ends a target.
    kernel.sysctl."vm.panic_on_oom" = 0;
  };

  systemd.settings.Manager.DefaultTimeoutStartSec = lib.mkForce "30min";

  users.users = {
    alice = {
      isNormalUser = true;
      extraGroups = [ "zerosim" ];
    };
    bob.isNormalUser = true;
  };

  # LVM and util-linux are on every appliance.
  environment.systemPackages = [
    pkgs.btrfs-progs
    pkgs.curl
    pkgs.e2fsprogs
    pkgs.prometheus.cli
  ];
}
