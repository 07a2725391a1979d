# The embedded platform's kernel, configured as build.sh does it: allnoconfig,
# our two fragments, and no modules.
{
  lib,
  stdenv,
  callPackage,
  linuxKernel,
  linuxManualConfig,
  bison,
  flex,
  lz4,
}:
let
  inherit (linuxKernel.kernels.linux_6_12) src version modDirVersion;
  kernelPatches = [
    {
      name = "0sim";
      patch = callPackage ./series.nix { };
    }
  ]
  ++ import ./emulator.nix { inherit lib; };
  patches = lib.catAttrs "patch" kernelPatches;
  suffix = import ./suffix.nix { inherit lib patches; };

  configfile = stdenv.mkDerivation {
    pname = "kernel-0sim-embedded-config";
    inherit src version patches;
    nativeBuildInputs = [
      bison
      flex
    ];
    # Kconfig tries the compiler's flags, and these would clash with some.
    hardeningDisable = [ "all" ];

    postPatch = "patchShebangs scripts";
    buildPhase = ''
      sed 's/=m$/=y/; s/^CONFIG_LOCALVERSION=.*/CONFIG_LOCALVERSION="${suffix}"/' \
        ${./config/platform.config} ${./config/embedded.config} >wanted.config
      make KCONFIG_ALLCONFIG=wanted.config allnoconfig
      if grep '^CONFIG_' wanted.config | grep -vxFf .config; then
        echo "The options above did not take effect." >&2
        exit 1
      fi
    '';
    installPhase = "cp .config $out";
  };

  kernel = linuxManualConfig {
    inherit
      src
      version
      configfile
      kernelPatches
      ;
    pname = "kernel-0sim-embedded";
    modDirVersion = modDirVersion + suffix;
    config.CONFIG_MODULES = "n";
  };
in
kernel.overrideAttrs (old: {
  # For CONFIG_KERNEL_LZ4.
  nativeBuildInputs = old.nativeBuildInputs ++ [ lz4 ];
})
