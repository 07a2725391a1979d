# The tests, as a folder that pytest runs in.
{ lib }:
lib.fileset.toSource {
  root = ../..;
  fileset = lib.fileset.unions [
    ../../hosts/iso/install.sh
    ../../modules/box/check-disk.sh
    ../../pyproject.toml
    ../../tests
  ];
}
