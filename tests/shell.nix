# `nix develop`. In it, `cargo test` tests the checkout, and `pytest` the package built from it.
{ pkgs, zerosim }:
pkgs.mkShell {
  packages = [
    # To build and to lint
    pkgs.actionlint
    pkgs.cargo
    pkgs.clippy
    pkgs.deadnix
    pkgs.nixfmt
    pkgs.ruff
    pkgs.rustc
    pkgs.rustfmt
    pkgs.shellcheck
    pkgs.statix

    # What the tests run
    (pkgs.python3.withPackages (python: [
      python.pytest
      python.pytest-xdist
      python.scipy
    ]))
    pkgs.clang
    pkgs.cpio
    pkgs.dpkg
    pkgs.e2fsprogs
    pkgs.gdb
    pkgs.git
    pkgs.kmod
    pkgs.nix
    pkgs.prometheus.cli
    pkgs.qemu_kvm
    pkgs.squashfs-tools-ng
    pkgs.util-linux
    pkgs.xz
    pkgs.zstd
  ];

  # What they link with. The shared C library has to come before the static one.
  buildInputs = [
    pkgs.glibc
    pkgs.glibc.static
    pkgs.lz4
  ];
  # Some are compiled without optimization, which _FORTIFY_SOURCE needs.
  hardeningDisable = [ "fortify" ];

  env = {
    LINUX_SOURCE = "${pkgs.linuxKernel.kernels.linux_6_12.src}";
    ZEROSIM_TEST_KERNEL = "${zerosim}/lib/0sim/platform/bzImage";
    ZEROSIM_TEST_NIXPKGS = toString pkgs.path;
    ZEROSIM_TEST_PROGRAM = "${zerosim}/bin/0sim";
    ZEROSIM_TEST_QEMU = "${pkgs.qemu_kvm}/bin/qemu-system-x86_64";
  };
}
