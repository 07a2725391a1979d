# 0sim/docs/options.md lists the options of services.zerosim.
{
  imports = [
    ./box.nix
    ./hardware-configuration.nix
  ];

  networking.hostName = "zerosim";

  # `systemctl start zerosim-target@big` runs this one.
  services.zerosim.targets.big = {
    memory = "256G";
    workload = "memcached";
    autostart = false;
  };

  # A member of the group runs targets without root.
  # users.users.alice = { isNormalUser = true; extraGroups = [ "zerosim" ]; };
  # services.zerosim.authorizedKeys.alice = [ "ssh-ed25519 ..." ];

  # The release that was first installed. Leave it as it is when you upgrade.
  system.stateVersion = "26.05";
}
