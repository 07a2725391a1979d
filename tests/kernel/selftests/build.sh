#!/usr/bin/env bash
# Builds Linux's own mm, zswap and KVM selftests, from the source of kernel-0sim.
#
# usage: build.sh OUTPUT
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../../scripts/cache.sh"

# Below another make, the selftests expect it to name their output folder, and would build in /.
unset MAKELEVEL

output=$1
tarball=${LINUX_SOURCE:-/usr/src/linux-source-6.12.tar.xz}

build() {
	local tree=$1/tree selftests=$1/tree/tools/testing/selftests
	mkdir "$tree"
	tar -xf "$tarball" -C "$tree" --strip-components=1 --no-same-owner --exclude='*/drivers/*'
	make -s -C "$tree" -j"$(nproc)" headers
	make -s -C "$selftests" -j"$(nproc)" TARGETS=mm FORCE_TARGETS=1 INSTALL_PATH="$1/tests" install >&2
	# Some 6.12 releases lack definitions that their cgroup tests need, so make would fail there.
	# Optimized, they would allocate nothing.
	cc -O0 -DBUF_SIZE=4096 -I"$tree/usr/include" -pthread -o "$1/tests/test_zswap" \
		"$selftests"/cgroup/{test_zswap,cgroup_util}.c
	# Static, for a machine with no userland.
	mkdir "$1/kvm"
	LDFLAGS=-static make -s -C "$selftests/kvm" -j"$(nproc)" >&2
	find "$selftests/kvm" -type f -executable ! -name '*.sh' -print0 | xargs -0 install -s -t "$1/kvm"
	rm -rf "$tree"
}

cached selftests "$(content_key "$0" "$tarball")" build
publish "$entry/tests" "$output/mm"
publish "$entry/kvm" "$output/kvm"
