#!/usr/bin/env bash
# Fetches the tools that check the Nix layer and the monitoring files, which
# Debian 12 lacks or has too old, and links them into BIN. It needs no root.
#
# usage: tools.sh BIN
# shellcheck disable=SC2317,SC2329 # the fetchers are called by cached
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/cache.sh"
# shellcheck source=scripts/debian.sh
. "$here/debian.sh"

bin=${1:?usage: $0 BIN}

# Nix and promtool. No maintainer script runs, so there is no daemon and no /nix.
from_debian() {
	local root=$1/debian program
	unpack_debian "$root" nix-bin promtool
	for program in nix nix-instantiate promtool; do
		bundle "$root" "$1" "$program"
	done
	rm -rf "$root"
}

# A port of nixfmt. Unoptimized, since it takes longer to build than to run.
from_crates() {
	cargo install --quiet --locked --debug --no-track --root "$1" --target-dir "$1/target" \
		nixfmt_rs --version 0.5.3
	rm -rf "$1/target"
}

# Only the programs are kept: they need no library but the system's.
from_conda_forge() {
	local scratch=$1/mamba
	micromamba create --quiet --yes --root-prefix "$scratch" \
		--prefix "$scratch/env" --override-channels --channel conda-forge \
		actionlint=1.7.12 deadnix=1.3.1 statix=0.5.8
	install -Dm755 -t "$1/bin" "$scratch"/env/bin/{actionlint,deadnix,statix}
	rm -rf "$scratch"
}

# provide NAME FETCHER: runs FETCHER once for each version of its text.
provide() {
	cached "$1" "$(content_key "$here/debian.sh" <(declare -f "$2"))" "$2"
	ln -sfr -t "$bin" "$entry"/bin/*
}

mkdir -p "$bin"
provide tools-debian from_debian
# The rest are linters. The tests can do without, and lint.sh says what is missing.
if command -v micromamba >/dev/null; then
	provide tools-conda-forge from_conda_forge
fi
if dpkg --compare-versions "$(cargo --version | cut -d' ' -f2)" ge 1.87; then
	provide tools-crates from_crates
fi
