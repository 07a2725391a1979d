#!/usr/bin/env bash
# Builds another revision of 0sim, for `make bench` to compare the checkout with.
#
# usage: base.sh REVISION OUTPUT
#
# OUTPUT becomes a link to that revision's build folder, which is cached by its commit.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/../../scripts/cache.sh"

commit=$(git -C "$here" rev-parse --verify --quiet --end-of-options "$1^{commit}") || {
	echo "BASE=$1 is not a revision of this repository" >&2
	exit 2
}

build() {
	local source=$1/source
	mkdir "$source"
	git -C "$here/../.." archive "$commit" | tar -xm -C "$source"
	MAKEFLAGS='' make -C "$source" all node
	mv "$source"/build/* "$source/pkgs/zerosim/tuning/kernel-params" "$1"
	rm -rf "$source"
}

cached base "$commit" build
ln -sfn "$entry" "$2"
