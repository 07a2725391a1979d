# 0sim/docs/options.md lists the options of services.zerosim.
{ lib, ... }:
{
  networking.hostName = "box";

  # For UEFI. With a BIOS, set boot.loader.grub.device instead.
  boot.loader = {
    systemd-boot.enable = true;
    efi.canTouchEfiVariables = true;
  };

  services.zerosim = {
    enable = true;

    # A blank disk or partition. With none, what does not compress stays in RAM.
    # swap.disk = "/dev/disk/by-id/...";

    # `systemctl start zerosim-target@big` runs this one.
    targets.big = {
      memory = "256G";
      workload = "memcached";
      autostart = false;
    };

    # With a key here, the box takes SSH, and only by key.
    authorizedKeys = {
      root = [ ];
      alice = [ ];
    };
  };

  # nixos-generate-config lists the swap in use, such as the ISO's RAM disk, and
  # every boot would wait for it. 0sim turns its own swap on.
  swapDevices = lib.mkForce [ ];

  users.users.alice = {
    isNormalUser = true;
    extraGroups = [ "zerosim" ];
  };

  nix.settings.experimental-features = [
    "nix-command"
    "flakes"
  ];

  # The release that was first installed. Leave it as it is when you upgrade.
  system.stateVersion = "26.05";
}
