# One NixOS test for each tests/appliance/test_NAME.py, on the node that
# nodes.toml gives it. The logic is all in those files.
{ pkgs }:
let
  inherit (pkgs) lib;

  suite = import ./suite.nix { inherit lib; };

  test =
    node: name:
    pkgs.testers.runNixOSTest {
      name = "zerosim-${name}";
      nodes.machine = import ./node.nix node;

      # The node is emulated, and its targets are emulated inside it.
      requiredFeatures.kvm = false;
      globalTimeout = 4 * 60 * 60;

      extraPythonPackages = python: [ python.pytest ];
      # Through importlib, since the driver's type check cannot find the suite.
      testScript = ''
        import importlib
        import sys

        sys.path.insert(0, "${suite}/tests")
        importlib.import_module("framework.nixos").run(machine, "${name}", soak=${
          if node.soak or false then "True" else "False"
        })
      '';
    };
in
lib.concatMapAttrs (_: node: lib.genAttrs node.tests (test node)) (
  lib.importTOML ../appliance/nodes.toml
)
