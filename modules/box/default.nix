# A whole dedicated box: an appliance with its disk, its boot loader and a way in.
# It needs disko's module, which the flake's nixosModules.box brings.
{ config, lib, ... }:
let
  isKey = import ./is-key.nix;
  hasKey =
    { openssh, ... }:
    lib.any isKey openssh.authorizedKeys.keys || openssh.authorizedKeys.keyFiles != [ ];
  administrators = lib.filterAttrs (
    name: user: name == "root" || lib.elem "wheel" user.extraGroups
  ) config.users.users;
in
{
  imports = [
    ../.
    ./check-disk.nix
    ./disk.nix
    ./headless.nix
    ./options.nix
  ];

  services.zerosim.enable = true;

  assertions = [
    {
      assertion = config.services.openssh.enable && lib.any hasKey (lib.attrValues administrators);
      message = "Nobody could log in to this box as root, or as a member of wheel. Put a whole public SSH key in services.zerosim.authorizedKeys.root.";
    }
  ];
}
