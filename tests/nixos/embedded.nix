# Does what `nix run` does, on the embedded platform: a profile, a checkpoint and a restore.
{
  lib,
  runCommand,
  zerosim,
}:
runCommand "zerosim-embedded" { } ''
  export HOME=$PWD
  run() { ${lib.getExe zerosim} run --timeout 2h "$@"; }

  run --engine exact --memory 16G --profile --save booted --out first -- \
    sh -c 'free --gibi && echo kept >/dev/shm/mark'
  grep '^Mem: *15 ' first/stdout
  grep --quiet ';start_kernel' first/profile.folded
  grep --line-regexp CONFIG_DEFERRED_STRUCT_PAGE_INIT=y first/kernel.config

  run --from booted --out second -- grep kept /dev/shm/mark
  cmp first/kernel.config second/kernel.config
  touch $out
''
