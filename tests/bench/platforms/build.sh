#!/usr/bin/env bash
# Builds Debian 13's own kernel into a platform, for the benchmarks.
#
# usage: build.sh OUTPUT
#
# OUTPUT gets that kernel as vmlinuz, and an initrd with init.sh and the modules
# that a platform needs. kernel-0sim can boot with the same initrd.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../../scripts/cache.sh"

output=$1
modules=(
	virtio_pci virtio_blk virtio_console virtio_rng squashfs overlay
	dm_thin_pool kvm_amd zsmalloc zstd lz4
)

download() {
	mmdebstrap --quiet --variant=extract --include='busybox-static linux-image-amd64' \
		--format=tar trixie - | tar -x -C "$1" --no-same-owner --exclude=./dev
	depmod -b "$1/usr" "$(basename "$1"/usr/lib/modules/*)"
}

assemble() {
	local debian=$1 result=$2 tree=$2/tree release file
	release=$(basename "$debian"/usr/lib/modules/*)
	cp "$debian/boot/vmlinuz-$release" "$result/vmlinuz"
	install -Dm755 "$debian/usr/bin/busybox" "$tree/bin/busybox"
	ln -s busybox "$tree/bin/sh"
	install -m755 "$here/init.sh" "$tree/init"
	mkdir "$tree"/{dev,sys,root,"$release"}
	modprobe -C /dev/null -d "$debian/usr" -S "$release" --show-depends -a "${modules[@]}" |
		sed -n 's/^insmod \(.*\.xz\) *$/\1/p' | awk '!seen[$0]++' | while read -r file; do
		xz -dc "$file" >"$tree/$release/$(basename "$file" .xz)"
		basename "$file" .xz >>"$tree/$release/order"
	done
	(cd "$tree" && find . | LC_ALL=C sort | cpio --create --format=newc --owner=0:0 --quiet) \
		>"$result/initrd"
	rm -r "$tree"
}

debian_key=$(content_key <(declare -f download))
cached debian-stock "$debian_key" download
cached platform-stock "$(content_key "$here" <(echo "$debian_key"))" assemble "$entry"
publish "$entry" "$output"
