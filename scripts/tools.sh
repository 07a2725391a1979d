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

bin=${1:?usage: $0 BIN}

# Nix and promtool, from Debian 13. No maintainer script runs, so there is no
# daemon and no /nix. They bring their own loader and libraries.
from_debian() {
	local root=$1/debian loader=ld-linux-x86-64.so.2 program
	local libraries=$root/usr/lib/x86_64-linux-gnu
	mkdir "$root" "$1"/{bin,lib,libexec}
	mmdebstrap --quiet --variant=extract --include=nix-bin,promtool --format=tar trixie - |
		tar -x -C "$root" --no-same-owner ./usr
	cp "$libraries/$loader" "$1/lib"
	for program in nix promtool; do
		"$libraries/$loader" --inhibit-cache --library-path "$libraries" --list "$root/usr/bin/$program" |
			sed -n "/$loader/d; s/.* => \(.*\) (0x.*/\1/p" | xargs -d '\n' cp -uL -t "$1/lib"
		mv "$root/usr/bin/$program" "$1/libexec"
	done
	ln -s nix "$1/libexec/nix-instantiate"
	rm -rf "$root"

	for program in "$1"/libexec/*; do
		install -m755 /dev/stdin "$1/bin/${program##*/}" <<-END
			#!/bin/sh
			self=\$(realpath "\$0")
			top=\${self%/bin/*}
			exec "\$top/lib/$loader" --library-path "\$top/lib" "\$top/libexec/${program##*/}" "\$@"
		END
	done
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
	cached "$1" "$(content_key <(declare -f "$2"))" "$2"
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
