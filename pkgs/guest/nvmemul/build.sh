#!/usr/bin/env bash
# Builds libnvmemul into a folder of its own, so that a program which looks for
# it there does not find the guest's C library too.
#
# usage: build.sh OUTPUT
set -euo pipefail
here=$(dirname "$(realpath "$0")")

install -CDm644 -t "$1/include" "$here/nvmemul.h"
mkdir -p "$1/lib"
# Its users may have an older glibc. An inlined atol() would need 2.38.
"${CC:-cc}" -D__NO_INLINE__ -O2 -Wall -Wextra -shared -fPIC -s -Wl,-soname,libnvmemul.so \
	-o "$1/lib/libnvmemul.so" "$here/nvmemul.c"
