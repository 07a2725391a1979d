{
  description = "Run a Linux machine with terabytes of RAM on a small box";

  inputs = {
    nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";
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
      nixos-generators,
    }:
    let
      inherit (nixpkgs) lib;
      system = "x86_64-linux";
      pkgs = nixpkgs.legacyPackages.${system};

      modulesOf = host: [
        self.nixosModules.default
        host
      ];
      nixos = host: lib.nixosSystem { modules = modulesOf host; };
      image =
        format:
        nixos-generators.nixosGenerate {
          inherit system format;
          modules = modulesOf ./hosts/iso;
        };
    in
    {
      nixosModules.default = ./modules;

      nixosConfigurations.example = nixos ./hosts/example;

      packages.${system} = {
        default = self.packages.${system}.zerosim;
        zerosim = pkgs.callPackage ./pkgs/zerosim { };
        guest = pkgs.callPackage ./pkgs/guest { };
        kernel-0sim = import ./pkgs/kernel-0sim { inherit pkgs; };
        inherit ((nixos ./hosts/iso).config.system.build.images) iso;
      };

      # Here and not in `packages`, so that `nix flake check` does not evaluate them all.
      legacyPackages.${system}.images = lib.genAttrs [
        "qcow"
        "qcow-efi"
        "raw"
        "raw-efi"
        "vmware"
      ] image;

      checks.${system} = import ./tests/nixos { inherit pkgs; } // {
        inherit (self.packages.${system}) zerosim;
        example = self.nixosConfigurations.example.config.system.build.toplevel;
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

      devShells.${system}.default = pkgs.mkShell {
        packages = [
          pkgs.actionlint
          pkgs.cargo
          pkgs.clippy
          pkgs.deadnix
          pkgs.nixfmt
          pkgs.prometheus.cli
          pkgs.qemu_kvm
          pkgs.ruff
          pkgs.rustc
          pkgs.rustfmt
          pkgs.shellcheck
          pkgs.statix
          (pkgs.python3.withPackages (python: [
            python.pytest
            python.pytest-xdist
          ]))
        ];
      };

      formatter.${system} = pkgs.nixfmt-tree;
    };
}
