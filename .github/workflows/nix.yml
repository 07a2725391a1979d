name: Nix

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

# With the variable CACHIX_CACHE and the secret CACHIX_AUTH_TOKEN, each job takes
# from that binary cache, and one on main pushes all that it has built.
#
# A kernel takes hours, so each is built once, in a job of its own. The tests'
# machines have a second, with the workarounds for an emulator.
env:
  KERNEL: .#kernel-0sim
  TEST_KERNEL: .#checks.x86_64-linux.boot.nodes.machine.boot.kernelPackages.kernel

jobs:
  kernel:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    strategy:
      matrix:
        which: [KERNEL, TEST_KERNEL]
    env:
      WHICH: ${{ matrix.which }}
    steps:
      - uses: actions/checkout@v7
      - uses: cachix/install-nix-action@v31
      - uses: cachix/cachix-action@v16
        if: vars.CACHIX_CACHE != ''
        with:
          name: ${{ vars.CACHIX_CACHE }}
          authToken: ${{ secrets.CACHIX_AUTH_TOKEN }}
          skipPush: ${{ github.ref != 'refs/heads/main' }}

      - name: Name the kernel
        id: kernel
        run: echo "path=$(nix eval --raw "${!WHICH}")" >>"$GITHUB_OUTPUT"
      - uses: actions/cache@v5
        id: cache
        with:
          path: ${{ runner.temp }}/kernel
          key: ${{ steps.kernel.outputs.path }}
          lookup-only: true

      - name: Build it, unless an earlier run has
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /opt/hostedtoolcache
          nix copy --print-build-logs --to "file://$RUNNER_TEMP/kernel?compression=zstd" "${!WHICH}^*"

  build:
    name: ${{ matrix.job }}
    needs: kernel
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        job: [check, iso, zerosim]
    steps:
      - uses: actions/checkout@v7
      - uses: cachix/install-nix-action@v31
      - uses: cachix/cachix-action@v16
        if: vars.CACHIX_CACHE != ''
        with:
          name: ${{ vars.CACHIX_CACHE }}
          authToken: ${{ secrets.CACHIX_AUTH_TOKEN }}
          skipPush: ${{ github.ref != 'refs/heads/main' }}
      - name: Make room
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /opt/hostedtoolcache

      - name: Name the kernels
        id: kernels
        run: |
          echo "plain=$(nix eval --raw "$KERNEL")" >>"$GITHUB_OUTPUT"
          echo "test=$(nix eval --raw "$TEST_KERNEL")" >>"$GITHUB_OUTPUT"
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/kernel
          key: ${{ steps.kernels.outputs.plain }}
          fail-on-cache-miss: true
      - uses: actions/cache/restore@v5
        if: matrix.job == 'check'
        with:
          path: ${{ runner.temp }}/kernel
          key: ${{ steps.kernels.outputs.test }}
          fail-on-cache-miss: true
      - name: Import the kernels
        run: nix copy --all --no-check-sigs --from "file://$RUNNER_TEMP/kernel"

      - if: matrix.job == 'check'
        run: nix flake check --keep-going --print-build-logs

      - if: matrix.job != 'check'
        run: nix build --print-build-logs ".#$PACKAGE"
        env:
          PACKAGE: ${{ matrix.job }}
      - if: matrix.job == 'iso'
        uses: actions/upload-artifact@v7
        with:
          name: iso
          path: result/iso/*.iso
          compression-level: 0
          if-no-files-found: error
