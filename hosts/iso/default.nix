# The appliance as an image: it needs no disk, and boots to a prompt that says
# what this machine can simulate. The image's format gives it its root.
{ config, lib, ... }:
{
  image.modules.iso = ./installer.nix;

  nixpkgs.hostPlatform = "x86_64-linux";
  networking.hostName = lib.mkDefault "zerosim";

  services.zerosim.enable = true;

  # Both get the kernel's messages and a prompt.
  boot.kernelParams = [
    "console=ttyS0,115200"
    "console=tty0"
  ];

  # Whoever is at the console owns the machine. Nobody has a password, and no port is open.
  users.users.nixos = {
    isNormalUser = true;
    extraGroups = [
      "wheel"
      "zerosim"
    ];
  };
  services.getty.autologinUser = "nixos";
  security.sudo.wheelNeedsPassword = false;

  # Or the prompt might report that there is no swap.
  systemd.services.zerosim-swap.before = [ "systemd-user-sessions.service" ];

  # Only at a console: a shell in a target reads this file too.
  programs.bash.loginShellInit = ''
    if [[ $- == *i* && $(tty) == /dev/tty* ]]; then
      0sim doctor
      cat ${./welcome.txt}
    fi
  '';

  nix.settings.experimental-features = [
    "nix-command"
    "flakes"
  ];

  # An image starts with no state.
  system.stateVersion = config.system.nixos.release;
}
