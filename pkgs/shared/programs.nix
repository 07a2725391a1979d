# Every program of the Cargo workspace. They are static, as `make` builds them,
# because the agent is alone in its initramfs.
{
  lib,
  rustPlatform,
  glibc,
}:
let
  inherit (lib) fileset;
in
rustPlatform.buildRustPackage {
  pname = "zerosim-programs";
  inherit ((lib.importTOML ../../Cargo.toml).workspace.package) version;

  # Whole folders, since the sources include data files that lie beside them.
  src = fileset.toSource {
    root = ../..;
    fileset = fileset.difference (fileset.unions [
      ../../Cargo.lock
      ../../Cargo.toml
      ../guest
      ../shared
      ../zerosim
    ]) (fileset.fileFilter (file: file.hasExt "nix") ../.);
  };
  cargoLock.lockFile = ../../Cargo.lock;

  # Not in buildInputs, where build scripts and macros would find the static library too.
  env.RUSTFLAGS = "-C target-feature=+crt-static -L native=${glibc.static}/lib";

  # A check of the flake runs the tests, so that a first `nix run` need not.
  doCheck = false;

  meta = {
    inherit ((lib.importTOML ../zerosim/Cargo.toml).package) description;
    license = lib.licenses.asl20;
    mainProgram = "0sim";
    platforms = [ "x86_64-linux" ];
  };
}
