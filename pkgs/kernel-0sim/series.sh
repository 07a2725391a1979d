#!/usr/bin/env bash
# Prints kernel-0sim as one patch against Linux 6.12: the files in src/, and then
# the hooks in patches/. The Debian and the Nix build both apply this.
#
# usage: series.sh [--emulator]
#
# --emulator adds the workarounds in emulator/, for a kernel whose CPU may be QEMU's.
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$(realpath "$0")")"

find src -type f -printf '%P\0' | sort -z | while IFS= read -rd '' file; do
	printf 'diff --git a/%s b/%s\nnew file mode 100644\n' "$file" "$file"
	# diff's status 1 says only that the file is not empty.
	diff -u --label /dev/null --label "b/$file" /dev/null "src/$file" || (($? == 1))
done
cat patches/*.patch
[[ ${1-} != --emulator ]] || cat emulator/*.patch
