# Evaluates our modules with the real module system, against stand-ins for the
# rest of NixOS. That proves agreement with our reading of NixOS, not with NixOS.
{ lib }:
let
  additions = import ./stand-ins/additions.nix { inherit lib; };
  pkgs = import ./stand-ins/pkgs.nix { inherit lib; };

  platform =
    { config, ... }:
    {
      _module.args.pkgs = import ./stand-ins/pkgs.nix {
        inherit lib;
        system = config.nixpkgs.hostPlatform;
      };
      services.lvm.package = pkgs.lvm2;
      system.path = pkgs.buildEnv {
        name = "system-path";
        paths = config.environment.systemPackages;
      };
    };

  evaluate =
    modules:
    (lib.evalModules {
      class = "nixos";
      modules = modules ++ [
        ./stand-ins/nixos.nix
        ../../modules
        platform
      ];
    }).config;

  image = evaluate [ ../../hosts/iso ];

  template =
    modules:
    evaluate (
      modules
      ++ [
        additions.disko
        ../../modules/box
        ../../examples/box/configuration.nix
      ]
    );

  examples = lib.mapAttrs' (
    file: _:
    lib.nameValuePair "example-${lib.removeSuffix ".nix" file}" (evaluate [
      (../../examples + "/${file}")
    ])
  ) (lib.filterAttrs (file: _: lib.hasSuffix ".nix" file) (builtins.readDir ../../examples));

  tests = lib.mapAttrs (
    _: test:
    (lib.evalModules {
      modules = [
        additions.test
        test
      ];
    }).config
  ) (import ../nixos { inherit pkgs; });

  nodes = lib.concatMapAttrs (
    name: test:
    let
      node = evaluate [
        additions.testNode
        test.nodes.machine
      ];
    in
    {
      "test-${name}" = node;
    }
    // lib.mapAttrs' (
      rebuild: child: lib.nameValuePair "test-${name}-${rebuild}" child.configuration
    ) node.specialisation
  ) tests;
in
{
  inherit
    evaluate
    pkgs
    template
    tests
    ;

  # A case for lib.runTests.
  equal = expr: expected: { inherit expr expected; };

  complaints = config: map (a: a.message) (lib.filter (a: !a.assertion) config.assertions);

  # Every value, down to the paths of the packages. What is left out is modules, not values.
  force =
    config:
    builtins.toJSON (
      removeAttrs config [ "specialisation" ] // { image = removeAttrs config.image [ "modules" ]; }
    );

  # What we ship, by name.
  shipped = examples // {
    inherit image;
    iso = evaluate [
      ../../hosts/iso
      additions.iso
      image.image.modules.iso
    ];
  };

  # The NixOS tests' nodes, and what they switch to.
  inherit nodes;
}
