# A whole dedicated box: an appliance with its disk, its boot loader and a way in.
# It needs disko's module, which the flake's nixosModules.box brings.
{ config, lib, ... }:
let
  isKey =
    line: builtins.match "([^#].* )?(ssh|ecdsa|sk)-[^ ]+ [A-Za-z0-9+/]{60,}=*( .*)?" line != null;
  hasKey =
    { openssh, ... }:
    lib.any isKey openssh.authorizedKeys.keys || openssh.authorizedKeys.keyFiles != [ ];
in
{
  imports = [
    ../.
    ./disk.nix
    ./headless.nix
    ./options.nix
  ];

  services.zerosim.enable = true;

  assertions = [
    {
      assertion = config.services.openssh.enable && lib.any hasKey (lib.attrValues config.users.users);
      message = "Nobody could log in to this box. Put a whole public SSH key in services.zerosim.authorizedKeys.root.";
    }
  ];
}
