#!/usr/bin/env bash
# Builds an ISO like the flake's from Debian's packages, with the same units and
# tuning. It boots from a disc, by BIOS or by UEFI.
#
# usage: build.sh OUTPUT BUILD KERNEL KEY
#
# BUILD is what `make` has built. KERNEL has the "distribution" configuration, and
# its modules beside it. KEY is the public SSH key that may log in as root.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
top=$here/../../..
output=$1 build=$2 kernel=$3 key=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
iso=$work/iso

"$top/hosts/embedded/build.sh" "$iso/root.squashfs" "$build/bin/0sim" "$here"
install -Dm644 "$kernel" "$iso/boot/bzImage"
install -m644 "$key" "$iso/authorized_keys"
cp "$top/modules/box/announce.sh" "$iso"
cp -a "$(dirname "$kernel")/lib/modules" "$iso"
mkdir "$iso/0sim"
cp -a "$build/lib/0sim/guest" "$iso/0sim"

install -Dm755 -t "$work/initrd/bin" /bin/busybox
ln -s busybox "$work/initrd/bin/sh"
install -m755 "$here/init.sh" "$work/initrd/init"
(cd "$work/initrd" && mkdir dev && find . | cpio --create --format=newc --quiet) >"$iso/boot/initrd"

install -Dm644 /dev/stdin "$iso/boot/grub/grub.cfg" <<END
linux /boot/bzImage console=ttyS0 quiet panic=-1 tsc=reliable no_timer_check mitigations=off $(
	grep -v '^#' "$top/pkgs/zerosim/tuning/kernel-params" | xargs
)
initrd /boot/initrd
boot
END
grub-mkrescue --output "$output" "$iso" -quiet
