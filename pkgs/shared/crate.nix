# One program of the Cargo workspace.
{
  lib,
  rustPlatform,
  manifest,
}:
let
  inherit (lib) fileset;
  workspace = lib.importTOML ../../Cargo.toml;
  crate = lib.importTOML manifest;
  select = lib.concatMap (name: [
    "--package"
    name
  ]);
  ownLibraries = lib.filter (lib.hasPrefix "zerosim-") (lib.attrNames crate.dependencies);
in
rustPlatform.buildRustPackage {
  pname = crate.package.name;
  inherit (workspace.workspace.package) version;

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
  cargoBuildFlags = select [ crate.package.name ];
  cargoTestFlags = select ([ crate.package.name ] ++ ownLibraries);

  meta = {
    inherit (crate.package) description;
    license = lib.licenses.asl20;
    mainProgram = (lib.head crate.bin).name;
    platforms = [ "x86_64-linux" ];
  };
}
