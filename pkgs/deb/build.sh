#!/usr/bin/env bash
# Packs what `make install` installs as a Debian package. It needs no root.
#
# usage: build.sh FOLDER
set -euo pipefail
here=$(dirname "$(realpath "$0")")
checkout=$here/../..

version=$(sed -n '/^\[workspace.package]/,/^\[/s/^version = "\(.*\)"$/\1/p' "$checkout/Cargo.toml")
# To dpkg, it is a tilde that puts 1.0.0-rc1 before 1.0.0.
version=${version//-/\~}
output=$(realpath "${1:?usage: $0 FOLDER}")/0sim_${version}_amd64.deb

umask 022
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
make --silent --assume-old=all -C "$checkout" install DESTDIR="$scratch/root" PREFIX=/usr
cd "$scratch/root"

# Debian's zsh looks for site-functions only under /usr/local.
mv usr/share/zsh/{site-functions,vendor-completions}
gzip -9n usr/share/man/man1/*
install -m644 "$here/copyright" usr/share/doc/0sim
install -Dm644 "$here/lintian-overrides" usr/share/lintian/overrides/0sim

mkdir DEBIAN
find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums
size=$(du -sk --apparent-size usr | cut -f1)
sed "s/@VERSION@/$version/; s/@SIZE@/$size/" "$here/control" >DEBIAN/control

# The images are compressed already, so a higher level would gain little.
dpkg-deb --root-owner-group -Zgzip -z1 --build . "$scratch/0sim.deb" >/dev/null
mv "$scratch/0sim.deb" "$output"
echo "$output"
