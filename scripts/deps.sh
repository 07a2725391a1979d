#!/usr/bin/env bash
# Installs what is missing for building or for testing, on Debian 12 or 13. It
# asks for root only if something is.
#
# usage: deps.sh build|test|soak
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
. "$here/cache.sh"

build_packages=(
	bc bison ca-certificates flex gcc kmod libc6-dev libelf-dev linux-source-6.12 lz4 make
	mmdebstrap patch patchelf python3 rsync squashfs-tools-ng uidmap xz-utils
)
test_packages=(
	busybox-static clang cpio e2fsprogs fish g++ gdb git isolinux libcap-dev libclang-rt-dev
	liblz4-dev libnuma-dev man-db python3-venv shellcheck syslinux-common xorriso zsh
)
soak_packages=(
	fio grub-common grub-efi-amd64-bin grub-pc-bin mtools munge openssh-client ovmf slurm-client
	slurmctld slurmd stress-ng
)

apt_install() {
	local package missing=() sudo=()
	if ! command -v apt-get >/dev/null; then
		echo "This build needs Debian 12 or 13, and here is no apt-get." >&2
		exit 1
	fi
	for package; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0

	echo "Installing ${missing[*]}" >&2
	if ((EUID)); then
		sudo=(sudo)
		if ! command -v sudo >/dev/null; then
			echo "There is no sudo. Install these packages as root, and try again." >&2
			exit 1
		fi
	fi
	"${sudo[@]}" apt-get update -qq
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

has_rust() {
	local version
	version=$(cargo --version 2>/dev/null | cut -d' ' -f2) &&
		dpkg --compare-versions "$version" ge 1.85
}

# Debian 12 keeps its recent Rust under other names.
rust_suffix() {
	if grep -qx VERSION_CODENAME=bookworm /etc/os-release; then echo -web; fi
}

# A virtual environment cannot be moved, so it is made in place.
python_tools() {
	local venv=$cache/tools requirements=$here/../tests/requirements.txt
	if cmp -s "$requirements" "$venv/requirements.txt" && "$venv/bin/python" -c ''; then
		return
	fi
	/usr/bin/python3 -m venv --clear "$venv"
	"$venv/bin/pip" install --quiet --requirement "$requirements"
	cp "$requirements" "$venv/requirements.txt"
}

case ${1-} in
build)
	has_rust || build_packages+=("cargo$(rust_suffix)")
	apt_install "${build_packages[@]}"
	if ! has_rust; then
		echo "$(command -v cargo) is older than 1.85. Update it, or take it off PATH." >&2
		exit 1
	fi
	;;
test)
	cargo clippy --version &>/dev/null || test_packages+=("rust$(rust_suffix)-clippy")
	cargo fmt --version &>/dev/null || test_packages+=("rustfmt$(rust_suffix)")
	apt_install "${test_packages[@]}"
	python_tools
	"$here/tools.sh" "$cache/tools/bin"
	;;
soak)
	apt_install "${soak_packages[@]}"
	;;
*)
	echo "usage: $0 build|test|soak" >&2
	exit 2
	;;
esac
