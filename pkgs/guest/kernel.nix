# A kernel package, laid out for a target: boot/vmlinuz, and under lib/modules
# what the agent loads. The modules are unpacked, because nixpkgs' kernels
# cannot do that themselves.
{
  lib,
  runCommand,
  kmod,
  xz,
  zstd,
  kernel,
}:
let
  data = import ../shared/data.nix { inherit lib; };
  modules = lib.getOutput "modules" kernel;
  release = kernel.modDirVersion;
  needed = data.lines ./modules;
  optional = data.lines ./modules-disk ++ data.lines ./modules-network;
in
runCommand "target-kernel-${kernel.version}"
  {
    nativeBuildInputs = [
      kmod
      xz
      zstd
    ];
  }
  ''
    # A copy: 0sim follows links, and then looks for modules near the image.
    install -Dm644 ${kernel}/bzImage $out/boot/vmlinuz

    if [[ -d ${modules}/lib/modules ]]; then
      folder=$out/lib/modules/${release}
      install -Dm644 -t $folder ${modules}/lib/modules/${release}/modules.{order,builtin,builtin.modinfo}
      resolve() {
        modprobe --config /dev/null --dirname ${modules} --set-version ${release} --show-depends "$@"
      }
      {
        resolve --all ${lib.escapeShellArgs needed}
        # A kernel need not support a disk or a network.
        for name in ${lib.escapeShellArgs optional}; do resolve --quiet "$name" || true; done
      } | awk '$1 == "insmod" { print $2 }' | sort -u | xargs -r install -m644 -t $folder
      find $folder -name '*.xz' -exec xz --decompress {} +
      find $folder -name '*.zst' -exec zstd --decompress --quiet --rm {} +
      depmod --basedir $out ${release}
    fi
  ''
