# Tests of the flake's outputs and of the template's, given stand-ins for their inputs.
{ lib }:
let
  additions = import ./stand-ins/additions.nix { inherit lib; };
  inherit (import ./systems.nix { inherit lib; })
    equal
    evaluate
    force
    pkgs
    ;
  system = "x86_64-linux";

  # An image or a system, as a package that depends on all of its configuration.
  build = name: config: pkgs.writeText name (force config) // { inherit config; };

  nixosSystem =
    { modules }:
    let
      config = evaluate modules;
      iso = evaluate (
        modules
        ++ [
          additions.iso
          config.image.modules.iso
        ]
      );
    in
    {
      config = config // {
        system.build.images.iso = build "iso" iso;
        system.build.toplevel = build "system" config;
      };
    };

  nixpkgs = {
    lib = lib // {
      inherit nixosSystem;
    };
    legacyPackages.${system} = pkgs;
  };

  self = (import ../../flake.nix).outputs {
    inherit self nixpkgs;
    disko.nixosModules = { inherit (additions) disko; };
    nixos-generators.nixosGenerate = { format, modules, ... }: build format (evaluate modules);
  };

  template = (import ../../examples/box/flake.nix).outputs {
    zerosim = self;
    nixpkgs.lib.nixosSystem = { modules }: nixosSystem { modules = modules ++ [ ../nixos/owner.nix ]; };
  };

  keysOf = image: image.config.users.users.root.openssh.authorizedKeys.keys;

  packages =
    self.packages.${system}
    // self.legacyPackages.${system}.images
    // {
      inherit (self.legacyPackages.${system}) with-vmlinux;
      inherit (self.checks.${system})
        disk-image
        embedded
        example
        unit-tests
        ;
      booted-iso = self.checks.${system}.iso;
      shell = self.devShells.${system}.default;
    };
in
lib.mapAttrs' (
  name: package:
  lib.nameValuePair "the flake has: ${name}" (equal (lib.isStorePath "${package}") true)
) packages
// {
  "the overlay has the flake's package" =
    equal "${(self.overlays.default pkgs pkgs).zerosim}" "${self.packages.${system}.default}";

  "the template's ISO has root's keys, and the flake's has none" =
    equal
      (map (flake: keysOf flake.packages.${system}.iso) [
        template
        self
      ])
      [
        (keysOf template.nixosConfigurations.box)
        [ ]
      ];

  "an image that should have a key and has none is refused" =
    equal
      (map
        (authorizedKeys: (builtins.tryEval "${packages.iso.override { inherit authorizedKeys; }}").success)
        [
          [ ]
          [ "~/.ssh/id.pub" ]
        ]
      )
      [
        false
        false
      ];

  "only an ISO with a key can be found and reached" =
    equal
      (map
        (
          flake:
          let
            inherit (flake.packages.${system}.iso.config) services systemd;
          in
          lib.unique [
            services.openssh.enable
            services.avahi.enable
            (systemd.services ? zerosim-announce)
          ]
        )
        [
          template
          self
        ]
      )
      [
        [ true ]
        [ false ]
      ];

  "a raw image boots on virtio, and has firmware" =
    let
      inherit (packages.raw.config) boot hardware;
    in
    equal (
      lib.elem "virtio_blk" boot.initrd.availableKernelModules && hardware.enableRedistributableFirmware
    ) true;
}
