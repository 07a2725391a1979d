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
    let
      box = nixpkgs.lib.nixosSystem {
        modules = [
          zerosim.nixosModules.box
          ./configuration.nix
        ];
      };
    in
    {
      nixosConfigurations = { inherit box; };

      # An ISO that root's keys can log in to.
      packages.x86_64-linux.iso = zerosim.packages.x86_64-linux.iso.override {
        authorizedKeys = box.config.services.zerosim.authorizedKeys.root;
      };
    };
}
