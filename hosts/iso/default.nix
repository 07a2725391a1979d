# The appliance as an image: it needs no disk, and boots to a prompt that says
# what this machine can simulate. The image's format gives it its root.
{ config, ... }:
{
  imports = [ ../../modules/box/headless.nix ];

  image.modules.iso = ./installer.nix;

  services.zerosim.enable = true;

  # Whoever is at the console owns the machine. Nobody has a password, and only a key opens a port.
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

  # A shell in a target reads this file too.
  programs.bash.loginShellInit = ''
    if [[ $- == *i* && -z $ZEROSIM_OUT ]]; then
      0sim doctor
      cat ${./welcome.txt}
    fi
  '';

  # An image starts with no state.
  system.stateVersion = config.system.nixos.release;
}
