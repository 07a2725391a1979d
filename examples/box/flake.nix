{
  description = "A 0sim appliance";

  inputs = {
    # A copy of 0sim beside this file. The address of its repository will do too.
    zerosim.url = "path:./0sim";
    # The kernel is patched, so keep to the nixpkgs that 0sim pins.
    nixpkgs.follows = "zerosim/nixpkgs";
  };

  outputs =
    { nixpkgs, zerosim, ... }:
    {
      nixosConfigurations.box = nixpkgs.lib.nixosSystem {
        modules = [
          zerosim.nixosModules.default
          ./configuration.nix
          # nixos-generate-config writes this.
          ./hardware-configuration.nix
        ];
      };
    };
}
