# A dedicated box: UEFI, the system on one disk, and thin swap on another.
{
  imports = [ ./hardware.nix ];

  networking.hostName = "zerosim";

  services.zerosim = {
    enable = true;

    swap = {
      disk = "/dev/disk/by-id/nvme-EXAMPLE";
      size = "1T";
    };

    targets.cache = {
      memory = "1T";
      workload = "memcached";
      pin = [ 2 ];
    };

    metrics.enable = true;

    # With a key here, and only then, the box takes SSH.
    authorizedKeys.alice = [ ];
  };

  users.users.alice = {
    isNormalUser = true;
    extraGroups = [ "zerosim" ];
  };

  system.stateVersion = "26.05";
}
