# What lets a box or an image boot on unknown hardware, and be found without a screen.
{
  config,
  lib,
  pkgs,
  ...
}:
{
  nixpkgs.hostPlatform = "x86_64-linux";
  networking.hostName = lib.mkDefault "zerosim";

  hardware = {
    enableAllHardware = true;
    enableRedistributableFirmware = true;
    cpu.amd.updateMicrocode = true;
    cpu.intel.updateMicrocode = true;
  };

  boot = {
    # The disks of servers and of virtual machines.
    initrd.availableKernelModules = [
      "megaraid_sas"
      "mpt3sas"
      "virtio_blk"
      "virtio_pci"
      "virtio_scsi"
    ];
    # Both get the kernel's messages and a prompt.
    kernelParams = [
      "console=ttyS0,115200"
      "console=tty0"
    ];
  };

  # It answers to HOSTNAME.local.
  services.avahi = lib.mkIf config.services.openssh.enable {
    enable = lib.mkDefault true;
    publish.enable = true;
    publish.addresses = true;
  };

  systemd.services.zerosim-announce = lib.mkIf config.services.openssh.enable {
    description = "Show on the consoles how to log in";
    wantedBy = [ "multi-user.target" ];
    after = [ "sshd.service" ];
    path = [
      pkgs.iproute2
      pkgs.openssh
    ];
    script = builtins.readFile ./announce.sh;
  };

  nix.settings.experimental-features = [
    "nix-command"
    "flakes"
  ];
}
