# The packages and builders that we use, and no others. They build nothing, but
# a package's path depends on all that it was given, so that asking for the path
# evaluates our expressions and finds every file that they name.
{
  lib,
  system ? "x86_64-linux",
}:
let
  package =
    name: given:
    {
      type = "derivation";
      inherit name given;
      outPath = "${builtins.storeDir}/${
        builtins.hashString "md5" (name + builtins.toJSON given)
      }-${name}";
      meta = given.meta or { mainProgram = name; };
      overrideAttrs = change: package name (given // lib.toFunction change given);
    }
    // lib.optionalAttrs (given ? version) { inherit (given) version; };

  mkDerivation = given: package given.pname given;

  kernel =
    version:
    lib.makeOverridable (
      given:
      package "linux" (given // { inherit version; })
      // {
        modDirVersion = version;
        configfile = package "linux-config" { };
        src = package "linux.tar.xz" { };
      }
    ) { kernelPatches = [ { name = "of-nixpkgs"; } ]; };

  plain = lib.genAttrs [
    "actionlint"
    "bashInteractive"
    "bison"
    "btrfs-progs"
    "cargo"
    "clang"
    "clippy"
    "coreutils"
    "cpio"
    "curl"
    "deadnix"
    "dpkg"
    "e2fsprogs"
    "flex"
    "gdb"
    "git"
    "gnugrep"
    "gnused"
    "iproute2"
    "kmod"
    "lvm2"
    "lz4"
    "makeBinaryWrapper"
    "memcached"
    "nix"
    "nixfmt"
    "openssh"
    "procps"
    "qemu_kvm"
    "redis"
    "ruff"
    "rustc"
    "rustfmt"
    "shellcheck"
    "squashfs-tools-ng"
    "statix"
    "stress-ng"
    "systemd"
    "thin-provisioning-tools"
    "util-linux"
    "xz"
    "zstd"
  ] (name: package name { });

  pkgs = plain // {
    inherit lib;
    callPackage = lib.callPackageWith pkgs;
    path = ./.;

    buildEnv = given: package given.name given;
    closureInfo = { rootPaths }: package "closure-info" { inherit rootPaths; };
    fetchurl = { urls, sha256 }: package "download" { inherit urls sha256; };
    formats.toml = _: { generate = name: value: package name { inherit value; }; };
    mkShell = package "shell";
    runCommand =
      name: given: script:
      package name (given // { inherit script; });
    rustPlatform.buildRustPackage = mkDerivation;
    stdenv = {
      inherit mkDerivation;
      hostPlatform = { inherit system; };
    };
    writeShellScript = pkgs.writeText;
    writeShellScriptBin = pkgs.writeText;
    writeText = name: text: package name { inherit text; };

    linuxKernel.kernels.linux_6_12 = kernel "6.12.0";
    linuxManualConfig = given: mkDerivation (given // { nativeBuildInputs = [ ]; });
    linuxPackagesFor = kernel: { inherit kernel; };
    linuxPackages_latest.kernel = kernel "7.0.0";

    glibc = package "glibc" { } // {
      static = package "glibc-static" { };
    };
    OVMF.fd = package "OVMF" { };
    python3.withPackages =
      select:
      package "python" { packages = select (lib.genAttrs [ "pytest" "pytest-xdist" "scipy" ] lib.id); };
    prometheus.cli = package "promtool" { };
    testers.runNixOSTest = lib.id;
  };
in
pkgs
