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

files '*.[chS]' '*/Kconfig'
check "${checkpatch[@]}" --file "${files[@]}"
# By name, checkpatch would take a tracked patch for a source file.
for patch in pkgs/kernel-0sim/patches/*.patch; do
	check "${checkpatch[@]}" - <"$patch"
done

exit "$failed"
