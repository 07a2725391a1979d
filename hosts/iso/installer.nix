# What only the ISO has: its ways to boot, and the means to install an appliance.
#
# NixOS's own installer profile is left out. It would run an SSH server, allow
# empty passwords, and build ZFS for our kernel.
{ lib, pkgs, ... }:
{
  image.baseName = lib.mkForce "0sim";

  isoImage = {
    makeBiosBootable = true;
    makeEfiBootable = true;
    makeUsbBootable = true;
  };

  # It has to find its own medium, and a network, on any machine.
  hardware = {
    enableAllHardware = true;
    enableRedistributableFirmware = true;
  };

  environment = {
    etc."0sim/source".source = lib.cleanSource ../..;
    systemPackages = [
      pkgs.dosfstools
      pkgs.e2fsprogs
      pkgs.git
      pkgs.parted
    ];
  };

  programs.bash.loginShellInit = lib.mkAfter ''
    if [[ $- == *i* && $(tty) == /dev/tty* ]]; then
      cat ${./install.txt}
    fi
  '';
}
