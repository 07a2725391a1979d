#!/usr/bin/env bash
# Builds kernel-0sim from Debian's linux-source-6.12, with the workarounds for an emulator.
#
# usage: build.sh [--unpatched | --instead PATCH | --also PATCH] OUTPUT [CONFIG...]
#
# Each further CONFIG names a fragment in config/ to add, such as "debug". If it
# turns modules on, they go into lib/modules/ beside OUTPUT. --unpatched leaves
# the series out, for a kernel to compare with. --instead applies PATCH in its
# place, for a target's kernel. --also applies it on top, for a test's control.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../scripts/cache.sh"

series=("$here/series.sh" --emulator)
base=kernel
also=/dev/null
case $1 in
--unpatched) series=(true) && shift ;;
--instead) series=(cat "$2") base=kernel-other && shift 2 ;;
--also) also=$2 && shift 2 ;;
esac
output=$1
shift
tarball=${LINUX_SOURCE:-/usr/src/linux-source-6.12.tar.xz}
flavour=$(IFS=-; echo "$base${*:+-$*}")
fragments=()
for name in platform embedded "$@"; do
	fragments+=("$here/config/$name.config")
done

unpack() {
	tar -xf "$tarball" -C "$1" --strip-components=1 --no-same-owner
}

# Brings the tree up to date, touching only the files whose content changes, so
# that make rebuilds no more than it must. patch and rsync replace files rather
# than write into them, so the hard links to the pristine source are safe.
update_tree() {
	local pristine=$1 tree=$2
	rm -rf "$tree.next"
	cp -al "$pristine" "$tree.next"
	"${series[@]}" | cat - "$also" | patch -s -p1 -F0 --no-backup-if-mismatch -d "$tree.next"
	[[ -d $tree ]] || cp -al "$pristine" "$tree"
	rsync -rl --checksum --delete "$tree.next/" "$tree/"
	rm -rf "$tree.next"
}

build() {
	local result=$1 entry work lost
	cached linux "$source_key" unpack
	local pristine=$entry
	cached "$flavour-work" "$source_key" true
	work=$entry
	update_tree "$pristine" "$work/tree"

	local make=(make -s -C "$work/tree" O="$work/obj" KBUILD_BUILD_USER=0sim KBUILD_BUILD_HOST=0sim)
	cat "${fragments[@]}" >"$work/wanted.config"
	grep -qx CONFIG_MODULES=y "$work/wanted.config" || sed -i 's/=m$/=y/' "$work/wanted.config"
	"${make[@]}" KCONFIG_ALLCONFIG="$work/wanted.config" allnoconfig
	if [[ ${series[0]} == */series.sh ]] &&
		lost=$(grep '^CONFIG_' "$work/wanted.config" | grep -vxFf "$work/obj/.config"); then
		printf 'These options did not take effect:\n%s\n' "$lost" >&2
		exit 1
	fi
	"${make[@]}" -j"$(nproc)" bzImage
	cp "$work/obj/arch/x86/boot/bzImage" "$result/bzImage"
	if grep -qx CONFIG_MODULES=y "$work/obj/.config"; then
		"${make[@]}" -j"$(nproc)" modules
		"${make[@]}" INSTALL_MOD_PATH="$result" modules_install
	fi
}

source_key=$(content_key "$tarball")
key=$(content_key "$0" "$also" "${fragments[@]}" <("${series[@]}"; echo "$source_key"; cc --version))
cached "$flavour" "$key" build
publish "$entry/bzImage" "$output"
[[ ! -d $entry/lib ]] || publish "$entry/lib" "$(dirname "$output")/lib"
