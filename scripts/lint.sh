#!/usr/bin/env bash
# Runs every linter, and fails if any of them did.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/cache.sh"
cd "$here/.."

failed=0
check() {
	"$@" || {
		echo "lint: $1 failed" >&2
		failed=1
	}
}

# has PROGRAM REMEDY: whether a linter that `make test-deps` may leave out is here.
has() {
	command -v "$1" >/dev/null && return
	echo "lint: $1 is missing. $2, and run make lint again." >&2
	failed=1
	return 1
}

# files PATTERN...: sets $files to the checkout's files that match.
files() {
	mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard -- "$@")
}

# shellcheck disable=SC2317,SC2329 # called by cached
unpack_checkpatch() {
	tar -xf "$tarball" -C "$1" --strip-components=2 --no-same-owner --wildcards \
		'*/scripts/checkpatch.pl' '*/scripts/spelling.txt' '*/scripts/const_structs.checkpatch'
}

tarball=${LINUX_SOURCE:-/usr/src/linux-source-6.12.tar.xz}
cached checkpatch "$(content_key "$tarball")" unpack_checkpatch
checkpatch=("$entry/checkpatch.pl" --no-tree --no-signoff --quiet --no-summary --terse --show-types)

check cargo fmt --check
check cargo clippy --locked --quiet --all-targets -- -D warnings
check ruff check --quiet --no-cache
check ruff format --quiet --no-cache --check

files '*.sh' .ci/run
check shellcheck --external-sources "${files[@]}"

# Given no file, these would read their input or search the folder.
files '*.nix'
if ((${#files[@]})); then
	has nixfmt "Install Rust 1.87 or later" && check nixfmt --check "${files[@]}"
	has deadnix "Install micromamba" && check deadnix --fail "${files[@]}"
	if has statix "Install micromamba"; then
		for file in "${files[@]}"; do
			check statix check "$file"
		done
	fi
fi

files '.github/workflows/*.yml' '.github/workflows/*.yaml'
if ((${#files[@]})); then
	has actionlint "Install micromamba" && check actionlint "${files[@]}"
fi

files '*.[chS]' '*/Kconfig'
check "${checkpatch[@]}" --file "${files[@]}"
# By name, checkpatch would take a tracked patch for a source file.
for patch in pkgs/kernel-0sim/{patches,emulator}/*.patch pkgs/guest/cbmm/*.patch; do
	check "${checkpatch[@]}" --ignore FILE_PATH_CHANGES - <"$patch"
done

exit "$failed"
