#!/usr/bin/env bash
# Builds the Bochs that emulates Intel's VMX for the tests: Debian 13's source
# with vmx.patch, and with no display and no debugger.
#
# usage: build.sh OUTPUT
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../scripts/cache.sh"

# Unpacks the firmware's packages, and leaves the source's tarball in usr/.
download() {
	# shellcheck disable=SC2016 # mmdebstrap's shell expands it
	local hook='export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG && cd "$1/usr" &&
		sed -i "s/^deb /deb-src /" ../etc/apt/sources.list &&
		apt-get -qq update && apt-get -qq source --download-only bochs'
	mmdebstrap --quiet --variant=extract --include=bochsbios,vgabios --extract-hook="$hook" \
		--format=tar trixie - | tar -x -C "$1" --no-same-owner ./usr
}

build() {
	local tree=$1/tree
	mkdir "$tree"
	download "$tree"
	cp -L -t "$1" "$tree"/usr/share/{bochs/BIOS-bochs-latest,vgabios/vgabios.bin}
	tar -xf "$tree"/usr/bochs_*.orig.tar.* -C "$tree" --strip-components=1 --no-same-owner
	patch -s -p1 -F0 -d "$tree" <"$here/vmx.patch"
	(
		cd "$tree"
		CXXFLAGS='-O2 -w' ./configure --with-nogui --disable-{docbook,plugins,readline} \
			--enable-{all-optimizations,avx,evex,pci,protection-keys,vmx=2,x86-64}
		make -j"$(nproc)" bochs
	) >"$1/log" 2>&1 || { tail "$1/log" >&2 && exit 1; }
	install -s "$tree/bochs" "$1"
	rm -rf "$tree" "$1/log"
}

cached bochs "$(content_key "$0" "$here/vmx.patch")" build
publish "$entry" "$1"
