{
  description = "Run a Linux machine with terabytes of RAM on a small box";

  inputs = {
    nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";
    disko = {
      url = "github:nix-community/disko/master";
      inputs.nixpkgs.follows = "nixpkgs";
    };
    nixos-generators = {
      url = "github:nix-community/nixos-generators";
      inputs.nixpkgs.follows = "nixpkgs";
      inputs.nixlib.follows = "nixpkgs";
    };
  };

  outputs =
    {
      self,
      nixpkgs,
      disko,
      nixos-generators,
    }:
    let
      inherit (nixpkgs) lib;
      system = "x86_64-linux";
      pkgs = nixpkgs.legacyPackages.${system};
      ours = import ./pkgs pkgs;

      # An image's `override` takes root's public SSH keys, and more modules.
      image =
        build:
        lib.makeOverridable (
          {
            authorizedKeys ? null,
            modules ? [ ],
          }:
          lib.throwIfNot (authorizedKeys == null || lib.any (import ./modules/box/is-key.nix) authorizedKeys)
            "Nobody could log in to this image, since it was given no whole public SSH key."
            build
            (
              modules
              ++ [
                self.nixosModules.default
                ./hosts/iso
                { services.zerosim.authorizedKeys.root = lib.defaultTo [ ] authorizedKeys; }
              ]
            )
        ) { };
      iso = image (modules: (lib.nixosSystem { inherit modules; }).config.system.build.images.iso);
      images = lib.genAttrs [ "qcow" "qcow-efi" "raw" "raw-efi" "vmware" ] (
        format: image (modules: nixos-generators.nixosGenerate { inherit system format modules; })
      );
    in
    {
      nixosModules = {
        default = ./modules;
        box.imports = [
          disko.nixosModules.disko
          ./modules/box
        ];
      };

      overlays.default = final: _: import ./pkgs final;

      packages.${system} = {
        inherit iso;
        inherit (ours) zerosim kernel-0sim;
        default = ours.zerosim;
        guest = ours.zerosim-guest;
      };

      # Here and not in `packages`, so that `nix flake check` does not evaluate them all.
      legacyPackages.${system} = {
        inherit images;
        with-vmlinux = ours.zerosim.override { withVmlinux = true; };
      };

      checks.${system} =
        import ./tests/nixos { inherit pkgs; }
        // import ./tests/nixos/images.nix { inherit pkgs iso images; }
        // {
          inherit (ours) zerosim;
          embedded = pkgs.callPackage ./tests/nixos/embedded.nix { inherit (ours) zerosim; };
          unit-tests = (pkgs.callPackage ./pkgs/shared/programs.nix { }).overrideAttrs { doCheck = true; };
          example =
            (lib.nixosSystem {
              modules = [
                self.nixosModules.box
                ./examples/box/configuration.nix
                ./tests/nixos/owner.nix
              ];
            }).config.system.build.toplevel;
          modules =
            assert lib.debug.throwTestFailures { inherit (self.lib.moduleTests) failures; } == null;
            pkgs.emptyFile;
        };

      # These two need nothing of nixpkgs but `lib`.
      lib = {
        moduleTests = import ./tests/nix { inherit lib; };
        reference = import ./modules/reference.nix { inherit lib; };
      };

      templates.default = {
        path = ./examples/box;
        description = "A dedicated box as a 0sim appliance";
      };

      devShells.${system}.default = import ./tests/shell.nix {
        inherit pkgs;
        inherit (ours) zerosim;
      };

      formatter.${system} = pkgs.nixfmt-tree;
    };
}
