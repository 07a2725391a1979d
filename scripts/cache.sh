# shellcheck shell=bash
# Sourced by the build scripts: a cache outside the checkout, keyed by content.

cache=${ZEROSIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/0sim}
readonly keep_entries=3

# mmdebstrap and its helpers live in sbin, which users often lack.
PATH=$PATH:/usr/sbin:/sbin

# content_key PATH...: a digest of these files and folders, wherever they are.
content_key() {
	local path
	for path; do
		if [[ -d $path ]]; then
			(cd "$path" && find . \( -type l -printf '%p -> %l\n' \) -o \
				\( -type f -exec sha256sum {} + \) | LC_ALL=C sort)
		else
			sha256sum <"$path"
		fi
	done | sha256sum | cut -c1-16
}

# cached NAME KEY COMMAND...: sets $entry to the folder that `COMMAND... FOLDER`
# fills, running it only if no earlier build had the same key.
cached() {
	local name=$1 key=$2 lock
	shift 2
	entry=$cache/$name/$key
	mkdir -p "$cache/$name"
	exec {lock}>"$cache/$name.lock"
	flock "$lock"
	if [[ ! -d $entry ]]; then
		echo "Building $name" >&2
		rm -rf "$entry.partial"
		mkdir "$entry.partial"
		"$@" "$entry.partial"
		mv "$entry.partial" "$entry"
	fi
	touch "$entry"
	find "$cache/$name" -mindepth 1 -maxdepth 1 -printf '%T@ %p\0' | sort -zrn |
		tail -zn "+$((keep_entries + 1))" | cut -zd' ' -f2- | xargs -0r rm -rf
	exec {lock}>&-
}

# publish FROM TO: copies a cached file or folder, unless it is there already.
publish() {
	mkdir -p "$(dirname "$2")"
	if [[ -d $1 ]]; then
		rsync -a --checksum --delete "$1/" "$2/"
	else
		rsync -a --checksum "$1" "$2"
	fi
}
