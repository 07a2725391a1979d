#!/usr/bin/env bash
# Builds the embedded platform's root: Debian 13, the 0sim command, the units
# and data files of every platform, and root/.
#
# usage: build.sh OUTPUT 0SIM [FLAVOUR]
#
# FLAVOUR is a folder with more packages, and a root/ to take instead.
# $ZEROSIM_DEBIAN names another suite than trixie, such as testing.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../scripts/cache.sh"

output=$1
command=$2
flavour=${3:-$here}
suite=${ZEROSIM_DEBIAN:-trixie}
suffix=${3:+-$(basename "$3")}${ZEROSIM_DEBIAN:+-$suite}
packages=$(sort -u "$here/packages" "$flavour/packages" | xargs)
# Another suite is only for tests, so an old snapshot of it will do. Its signature is still checked.
apt_options=(${ZEROSIM_DEBIAN:+'--aptopt=Acquire::Check-Valid-Until "false"'})
zerosim=$here/../../pkgs/zerosim

# vgcfgbackup is left out because lvm2's postinst runs it, and it would reach
# the device mapper of the machine that builds.
bootstrap() {
	mmdebstrap --quiet --variant=essential --include="$packages" "${apt_options[@]}" \
		--dpkgopt='path-exclude=/usr/sbin/vgcfgbackup' \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-include=/usr/share/doc/*/copyright' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/man/*' \
		--format=tar "$suite" - |
		mmtarfilter --path-exclude='/dev/*' --path-exclude=/etc/hostname \
			--path-exclude=/etc/resolv.conf --path-exclude='/etc/apt/*' \
			--path-exclude='/usr/lib/systemd/system-generators/*' \
			--path-exclude='/etc/lvm/*.conf' >"$1/debian.tar"
}

assemble() {
	local debian=$1 result=$2 ours=$2/ours
	cp -r "$flavour/root" "$ours"
	install -Dm755 "$command" "$ours/usr/bin/0sim"
	install -Dm644 -t "$ours/usr/lib/systemd/system" "$zerosim"/units/*
	install -Dm644 "$zerosim/tuning/sysctl.conf" "$ours/usr/lib/sysctl.d/60-zerosim.conf"
	install -Dm644 "$zerosim/tuning/tmpfiles.conf" "$ours/usr/lib/tmpfiles.d/zerosim.conf"
	install -Dm644 "$zerosim/access/tmpfiles.conf" "$ours/usr/lib/tmpfiles.d/zerosim-access.conf"
	install -Dm644 "$zerosim/access/sysusers.conf" "$ours/usr/lib/sysusers.d/zerosim.conf"
	install -Dm644 "$zerosim/access/udev.rules" "$ours/usr/lib/udev/rules.d/60-zerosim.rules"
	install -Dm644 "$zerosim/access/polkit.rules" "$ours/usr/share/polkit-1/rules.d/60-zerosim.rules"
	install -Dm644 -t "$ours/usr/share/0sim" "$zerosim"/monitoring/*

	# Only files are added, so that Debian's folders keep their modes.
	cp "$debian" "$result/root.tar"
	(cd "$ours" && find . ! -type d -print0) |
		tar -rf "$result/root.tar" --warning=no-unknown-keyword \
			-C "$ours" --owner=0 --group=0 --mode=go=rX --null -T -
	# LZ4 and small blocks: an emulated CPU reads this again after each eviction.
	tar2sqfs --quiet --no-xattr --compressor lz4 --block-size 32768 \
		"$result/root.squashfs" <"$result/root.tar"
	rm -r "$ours" "$result/root.tar"
}

debian_key=$(content_key <(echo "$packages"; declare -f bootstrap))
cached "debian$suffix" "$debian_key" bootstrap
key=$(content_key "$0" "$flavour/root" "$zerosim"/{units,tuning,access,monitoring} "$command" \
	<(echo "$debian_key"))
cached "platform$suffix" "$key" assemble "$entry/debian.tar"
publish "$entry/root.squashfs" "$output"
