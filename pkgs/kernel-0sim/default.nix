# The appliance's kernel: nixpkgs' Linux 6.12, with the series and platform.config.
#
# Use `import`, not `callPackage`. NixOS calls the kernel's own `override`, and
# `callPackage` would replace that with one for this file.
{ pkgs }:
let
  inherit (pkgs) lib;
  data = import ../shared/data.nix { inherit lib; };

  states = {
    y = lib.kernel.yes;
    m = lib.kernel.module;
  };
  toOption = name: state: lib.nameValuePair (lib.removePrefix "CONFIG_" name) states.${state};

  stock = pkgs.linuxKernel.kernels.linux_6_12;
  patch = pkgs.callPackage ./series.nix { };
  suffix = import ./suffix.nix {
    inherit lib;
    patches = [ patch ];
  };
in
stock.override (old: {
  argsOverride.modDirVersion = stock.modDirVersion + suffix;
  kernelPatches = old.kernelPatches or [ ] ++ [
    {
      name = "0sim";
      inherit patch;
      structuredExtraConfig = lib.mapAttrs' toOption (data.assignments ./config/platform.config) // {
        LOCALVERSION = lib.kernel.freeform suffix;
      };
    }
  ];
})
