#!/usr/bin/env bash
# Builds the pager, its policies, its launcher and its benchmarks.
#
# usage: build.sh OUTPUT
#
# OUTPUT gets bin/, include/ and lib/, and may be moved as a whole.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
output=$(realpath -m "${1:?usage: build.sh OUTPUT}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The library is loaded into programs with an older glibc. An inlined atoi() would need 2.38.
compile() {
	"${CC:-cc}" -std=gnu2x -D_GNU_SOURCE -D__NO_INLINE__ -O2 -Wall -Wextra -Wno-unused-parameter \
		-Wno-missing-field-initializers -fPIC -ftls-model=initial-exec \
		-fno-semantic-interposition -pthread "$@"
}

# link PATH ARGUMENT...: a running program keeps the file that it has mapped.
link() {
	compile -s -Wl,-z,now -o linked "${@:2}"
	install -CD linked "$output/$1"
}

cd "$work"
compile -c "$here"/{common,policies,bin}/*.c
common=(message.o metrics.o size.o)

# With builtins, the compiler may turn an allocator's code into calls of itself.
link lib/libextmem.so -shared -fno-builtin-malloc -fno-builtin-free \
	-Wl,--version-script="$here/lib/exports.map" "$here"/lib/*.c "${common[@]}"

echo '{ global: extmem_policy; local: *; };' >policy.map
for policy in lru sequential graph; do
	link "lib/policies/$policy.so" -shared -Wl,--version-script=policy.map \
		"$policy.o" two_lists.o read_ahead.o
done

link bin/0sim-extmem launcher.o preloadable.o "${common[@]}"
link bin/mmapbench mmapbench.o bench.o "${common[@]}"
link bin/pagerank pagerank.o bench.o "${common[@]}"
install -CDm644 -t "$output/include" "$here/extmem.h"
