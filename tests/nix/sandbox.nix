# What test_sandbox.py builds.
{
  nixpkgs,
  build,
  linux,
  stockKernel,
}:
let
  inherit (builtins.getFlake "path:${nixpkgs}") lib;
  pkgs = import ./stand-ins/debian.nix {
    inherit lib build;
    linux = /. + linux;
    stockKernel = /. + stockKernel;
  };

  # A root that links to this machine's programs cannot boot, so the check takes that of `make`.
  bootable = pkgs.runCommand "zerosim-platform" { } ''
    install -D -t $out ${build}/lib/0sim/platform/*
  '';
  callPackage = file: if file == ../../hosts/embedded then _: bootable else pkgs.callPackage file;
in
rec {
  inherit (import ../../pkgs pkgs) zerosim;
  embedded = pkgs.callPackage ../nixos/embedded.nix {
    zerosim = zerosim.override { inherit callPackage; };
  };
}
