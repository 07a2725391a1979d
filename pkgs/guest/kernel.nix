# A kernel package, laid out for a target: boot/vmlinuz with its configuration, and
# links to its modules under lib/modules. Those that the agent loads are unpacked, so that no run has to.
{
  lib,
  runCommand,
  kmod,
  xz,
  zstd,
  kernel,
  withVmlinux ? false,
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
    install -m644 ${kernel.configfile} $out/boot/config-${release}
    ${lib.optionalString withVmlinux "ln -s ${lib.getDev kernel}/vmlinux $out/boot/vmlinux-${release}"}

    if [[ -d ${modules}/lib/modules ]]; then
      folder=$out/lib/modules/${release}
      install -Dm644 -t $folder ${modules}/lib/modules/${release}/modules.{order,builtin,builtin.modinfo}
      cp --recursive --symbolic-link --no-preserve=mode ${modules}/lib/modules/${release}/kernel $folder
      resolve() {
        modprobe --config /dev/null --dirname ${modules} --set-version ${release} --show-depends "$@"
      }
      {
        resolve --all ${lib.escapeShellArgs needed}
        # A kernel need not support a disk or a network.
        for name in ${lib.escapeShellArgs optional}; do resolve --quiet "$name" || true; done
      } | awk '$1 == "insmod" { print $2 }' | sort -u | while read -r module; do
        link=$folder/''${module#*/lib/modules/${release}/}
        case $link in
          *.xz) xz --decompress --stdout "$module" >"''${link%.*}" && rm "$link" ;;
          *.zst) zstd --decompress --stdout "$module" >"''${link%.*}" && rm "$link" ;;
        esac
      done
      depmod --basedir $out ${release}
    fi
  ''
