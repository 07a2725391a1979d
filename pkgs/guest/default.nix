# What a target boots and runs: the stock kernel, a small userland, the agent
# and the workloads. Links will do, since a target sees the machine's store.
{
  lib,
  stdenv,
  buildEnv,
  callPackage,
  pkgsStatic,
  linuxKernel,
  bashInteractive,
  coreutils,
  kmod,
  memcached,
  procps,
  redis,
}:
let
  data = import ../shared/data.nix { inherit lib; };
  # Static, because it is alone in the initramfs.
  agent = pkgsStatic.callPackage ../shared/crate.nix { manifest = ./agent/Cargo.toml; };
  workloads = callPackage ../shared/crate.nix { manifest = ./workloads/Cargo.toml; };
  cbmm = callPackage ../shared/crate.nix { manifest = ./cbmm/Cargo.toml; };
  library =
    pname: src:
    stdenv.mkDerivation {
      inherit pname src;
      inherit (workloads) version;
      installPhase = "bash build.sh $out";
    };
  extmem = library "libextmem" ./extmem;
  nvmemul = library "libnvmemul" ./nvmemul;
in
buildEnv {
  name = "zerosim-guest";
  paths = [
    (callPackage ./kernel.nix { kernel = linuxKernel.kernels.linux_6_12; })
    bashInteractive
    cbmm
    coreutils
    extmem
    kmod
    memcached
    # It shares `kill` and `uptime` with coreutils.
    (lib.lowPrio procps)
    redis
  ];
  pathsToLink = [
    "/bin"
    "/boot"
    "/lib/modules"
  ];
  postBuild = ''
    ln -s ${extmem} $out/extmem
    ln -s ${nvmemul} $out/nvmemul
    mkdir $out/libexec
    ln -s -t $out/libexec ${lib.getExe agent} ${lib.getExe workloads}
    for tool in ${lib.escapeShellArgs (data.lines ./tools)}; do
      ln -s ${lib.getExe workloads} $out/bin/$tool
    done
  '';
  meta.description = "The kernel, userland, agent and workloads of a 0sim target";
}
