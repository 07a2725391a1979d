# shellcheck shell=bash
# Sourced by the build scripts: takes programs from Debian 13, in a form that
# runs from any folder on any x86-64 Linux. It needs no root.

# unpack_debian ROOT PACKAGE...: unpacks /usr of these packages and of all that
# they depend on. No maintainer script runs.
unpack_debian() {
	local root=$1
	shift
	mkdir "$root"
	mmdebstrap --quiet --variant=extract --include="$*" --format=tar trixie - |
		tar -x -C "$root" --no-same-owner ./usr
}

# bundle ROOT TOP PROGRAM [ARGUMENT...]: copies ROOT/usr/bin/PROGRAM into TOP,
# with its loader and libraries. TOP/bin/PROGRAM runs it, with each ARGUMENT
# first. Those are shell text, in which $top stands for TOP.
bundle() {
	local root=$1 top=$2 program=$3 loader=ld-linux-x86-64.so.2
	local libraries=$root/usr/lib/x86_64-linux-gnu
	shift 3
	install -Dm755 -t "$top/lib" "$libraries/$loader"
	install -Dm755 -t "$top/libexec" "$root/usr/bin/$program"
	"$libraries/$loader" --inhibit-cache --library-path "$libraries" --list "$root/usr/bin/$program" |
		sed -n "/$loader/d; s/.* => \(.*\) (0x.*/\1/p" | xargs -d '\n' cp -uL -t "$top/lib"
	# A process is named after the file that was run, which here is the loader.
	ln -s "$loader" "$top/lib/$program"
	# The loader splits its path at colons, which the name of TOP may have. $ORIGIN is safe.
	install -Dm755 /dev/stdin "$top/bin/$program" <<-END
		#!/bin/sh
		self=\$0
		[ ! -L "\$self" ] || self=\$(realpath "\$self")
		top=\${self%/*}/..
		exec "\$top/lib/$program" --library-path '\$ORIGIN/../lib' --argv0 $program \\
			"\$top/libexec/$program" $* "\$@"
	END
}
