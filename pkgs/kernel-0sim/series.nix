# kernel-0sim as one patch, without the workarounds for an emulator.
{ lib, runCommand }:
let
  source = lib.fileset.toSource {
    root = ./.;
    fileset = lib.fileset.unions [
      ./patches
      ./series.sh
      ./src
    ];
  };
in
runCommand "kernel-0sim.patch" { } ''
  bash ${source}/series.sh >$out
''
