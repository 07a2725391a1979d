#!/usr/bin/env bash
# Builds the QEMU that 0sim runs: Debian 13's, with its libraries and firmware.
#
# usage: build.sh OUTPUT
#
# An emulated platform depends on the details of QEMU's emulated SVM, which
# differ from one release to the next. So 0sim brings the one that it is tested
# with, whatever the machine has.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../scripts/cache.sh"
# shellcheck source=scripts/debian.sh
. "$here/../../scripts/debian.sh"

build() {
	local root=$1/debian
	unpack_debian "$root" qemu-system-x86
	# shellcheck disable=SC2016 # the wrapper expands it
	bundle "$root" "$1" qemu-system-x86_64 -L '"$top/share/qemu"'
	install -Dm644 -t "$1/share/qemu" "$root/usr/share/seabios/bios-256k.bin" \
		"$root"/usr/share/qemu/{kvmvapic,linuxboot_dma,multiboot_dma}.bin
	(cd "$root/usr" && cp -L --parents share/doc/*/copyright -t "$1")
	rm -rf "$root"
}

cached qemu "$(content_key "$0" "$here/../../scripts/debian.sh")" build
publish "$entry" "$1"
