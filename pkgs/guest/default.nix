# What a target boots and runs: the stock kernel, a small userland, the agent
# and the workloads. Links will do, since a target sees the machine's store.
{
  lib,
  stdenv,
  buildEnv,
  callPackage,
  bashInteractive,
  coreutils,
  kmod,
  memcached,
  procps,
  redis,
  withVmlinux ? false,
}:
let
  data = import ../shared/data.nix { inherit lib; };
  programs = callPackage ../shared/programs.nix { };
  library =
    pname: src:
    stdenv.mkDerivation {
      inherit pname src;
      inherit (programs) version;
      installPhase = "bash build.sh $out";
    };
  extmem = library "libextmem" ./extmem;
  nvmemul = library "libnvmemul" ./nvmemul;
in
buildEnv {
  name = "zerosim-guest";
  paths = [
    (callPackage ./kernel.nix {
      kernel = callPackage ./stock.nix { };
      inherit withVmlinux;
    })
    bashInteractive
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
    ln -s -t $out/libexec ${programs}/bin/0sim-{agent,cbmm,workload}
    ln -s -t $out/bin ${programs}/bin/0sim-cbmm
    for tool in ${lib.escapeShellArgs (data.lines ./tools)}; do
      ln -s ${programs}/bin/0sim-workload $out/bin/$tool
    done
  '';
  meta.description = "The kernel, userland, agent and workloads of a 0sim target";
}
