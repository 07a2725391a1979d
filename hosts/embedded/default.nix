# The embedded platform: its kernel, and the root that build.sh makes from
# Debian's packages, here made from nixpkgs'. It is not a NixOS system, which
# would add an initrd, udev and a journal to the boot of every run.
{
  lib,
  callPackage,
  closureInfo,
  runCommand,
  writeText,
  kmod,
  lvm2,
  qemu_kvm,
  squashfs-tools-ng,
  systemd,
  thin-provisioning-tools,
  util-linux,
  # The bare 0sim program.
  command,
}:
let
  kernel = callPackage ../../pkgs/kernel-0sim/embedded.nix { };

  path = lib.makeBinPath [
    kmod
    lvm2
    qemu_kvm
    systemd
    util-linux
  ];
  managerSettings = writeText "system.conf" ''
    [Manager]
    DefaultEnvironment=PATH=${path}
  '';

  # Everything goes under /etc, since nixpkgs' systemd reads no units from /usr.
  root = runCommand "zerosim-platform-root" { } ''
    cp -r --no-preserve=mode ${./root} $out
    cd $out
    mkdir -p dev nix/store proc run sbin sys tmp usr/bin usr/lib var/tmp
    touch etc/machine-id
    echo ID=zerosim >etc/os-release

    install -Dm644 ${managerSettings} etc/systemd/system.conf
    install -Dm644 -t etc/systemd/system ${../../pkgs/zerosim/units}/*
    install -Dm644 ${../../pkgs/zerosim/tuning/sysctl.conf} etc/sysctl.d/60-zerosim.conf
    install -Dm644 ${../../pkgs/zerosim/tuning/tmpfiles.conf} etc/tmpfiles.d/zerosim.conf

    # The paths that the kernel, the units and LVM expect.
    ln -s ${systemd}/lib/systemd/systemd sbin/init
    ln -s ${systemd}/lib/systemd usr/lib/systemd
    install -t usr/bin ${lib.getExe command}
    ln -s -t usr/bin ${systemd}/bin/systemd-tmpfiles
    ln -s ${thin-provisioning-tools}/bin usr/sbin

    # No generator has work to do here, and each would slow an emulated boot.
    mkdir etc/systemd/system-generators
    for generator in ${systemd}/lib/systemd/system-generators/*; do
      ln -s /dev/null etc/systemd/system-generators/"$(basename "$generator")"
    done
  '';
in
runCommand "zerosim-platform"
  {
    nativeBuildInputs = [ squashfs-tools-ng ];
    # The image holds its own store, and needs none of the machine's.
    __structuredAttrs = true;
    unsafeDiscardReferences.out = true;
  }
  ''
    install -Dm644 ${kernel}/bzImage $out/bzImage

    cp -a ${root} root
    chmod u+w root/nix/store
    xargs cp -a -t root/nix/store <${closureInfo { rootPaths = [ root ]; }}/store-paths
    # LZ4 and small blocks: an emulated CPU reads this again after each eviction.
    gensquashfs --quiet --all-root --compressor lz4 --block-size 32768 \
      --pack-dir root $out/root.squashfs
  ''
