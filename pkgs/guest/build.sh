#!/usr/bin/env bash
# Builds the guest from Debian 13's packages.
#
# usage: build.sh OUTPUT PROGRAMS
#
# PROGRAMS is the folder with the static programs. OUTPUT gets:
#   boot/, lib/modules/         the stock kernel, its configuration, and all of its modules
#   bin/, lib/                  the userland, for what the user's machine lacks, and our tools
#   libexec/                    the agent, the workloads and CBMM
#   extmem/                     the pager, its policies and its benchmarks
#   nvmemul/                    the library for Quartz's users
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../scripts/cache.sh"

output=$1
programs=$2
userland=(bash coreutils kmod procps memcached redis-server redis-tools)
lists=("$here"/modules{,-disk,-network})
mapfile -t modules < <(grep -hv '^#' "${lists[@]}")
# Where the agent mounts OUTPUT in the target.
mounted=/run/0sim/guest

# Unpacks the packages and all they depend on, and the userland's own files once
# more under wanted/. No maintainer script runs.
download() {
	local hook="for p in ${userland[*]}; do
		dpkg-deb -x \"\$1\"/var/cache/apt/archives/\${p}_*.deb \"\$1/wanted\"; done"
	mmdebstrap --quiet --variant=extract --include="${userland[*]} linux-image-amd64" \
		--extract-hook="$hook" --format=tar trixie - |
		tar -x -C "$1" --no-same-owner --exclude=./dev
}

# The modules that the agent loads are unpacked, so that no run has to do it.
copy_kernel() {
	local root=$1 guest=$2 release
	release=$(basename "$root"/usr/lib/modules/*)
	install -Dm644 "$root/boot/vmlinuz-$release" "$guest/boot/vmlinuz"
	install -m644 -t "$guest/boot" "$root/boot/config-$release"
	mkdir -p "$guest/lib/modules"
	mv "$root/usr/lib/modules/$release" "$guest/lib/modules/"
	depmod -b "$guest" "$release"
	modprobe -C /dev/null -d "$guest" -S "$release" --show-depends -a "${modules[@]}" |
		sed -n 's/^insmod \(.*\.xz\) *$/\1/p' | sort -u | xargs -rd '\n' xz -d
	depmod -b "$guest" "$release"
}

# The programs run among the user's own, which may have another C library. So
# they are bound to their own loader and libraries.
copy_userland() {
	local root=$1 guest=$2 program
	local libraries=$root/usr/lib/x86_64-linux-gnu loader=ld-linux-x86-64.so.2
	install -Dm755 -t "$guest/lib" "$libraries/$loader"
	cp -a "$root/wanted/usr/bin" "$guest/bin"
	ln -s kmod "$guest/bin/modprobe"
	for program in "$guest"/bin/*; do
		if [[ -L $program ]] || ! patchelf --print-interpreter "$program" &>/dev/null; then
			continue
		fi
		"$libraries/$loader" --inhibit-cache --library-path "$libraries" --list "$program" |
			sed -n "/$loader/d; s/.* => \(.*\) (0x.*/\1/p" | xargs -d '\n' cp -uL -t "$guest/lib"
		patchelf --set-interpreter "$mounted/lib/$loader" --force-rpath --set-rpath "$mounted/lib" "$program"
	done
	(cd "$root/usr" && cp -L --parents share/doc/*/copyright -t "$guest")
}

link_tools() {
	grep -v '^#' "$here/tools" | xargs -I{} ln -s ../libexec/0sim-workload "$1/bin/{}"
	ln -s -t "$1/bin" ../libexec/0sim-cbmm ../extmem/bin/{0sim-extmem,mmapbench,pagerank}
}

build() {
	local root=$1/debian
	mkdir "$root"
	download "$root"
	copy_kernel "$root" "$1"
	copy_userland "$root" "$1"
	link_tools "$1"
	rm -rf "$root"
}

cached guest "$(content_key "$0" "$here/tools" "${lists[@]}")" build
mkdir -p "$output"
rsync -a --checksum --delete --exclude=/{extmem,libexec,nvmemul} "$entry/" "$output/"
for program in 0sim-{agent,cbmm,workload}; do
	publish "$programs/$program" "$output/libexec/$program"
done
"$here/extmem/build.sh" "$output/extmem"
"$here/nvmemul/build.sh" "$output/nvmemul"
