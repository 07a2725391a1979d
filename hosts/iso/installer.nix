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

  # With this, nixos-anywhere installs from the running system, and boots no other.
  system.nixos.variant_id = "installer";

  environment = {
    etc."0sim/source".source = lib.cleanSource ../..;
    systemPackages = [
      (pkgs.writeShellScriptBin "0sim-install" (builtins.readFile ./install.sh))
      pkgs.git
    ];
  };

  programs.bash.loginShellInit = lib.mkAfter ''
    if [[ $- == *i* && -z $ZEROSIM_OUT ]]; then
      echo "To install 0sim on a disk, run: sudo 0sim-install"
    fi
  '';
}
