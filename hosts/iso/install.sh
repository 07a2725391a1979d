#!/usr/bin/env bash
# Installs the template of examples/box on a disk of this machine. It builds the
# whole system first, so a mistake or a missing network costs no data.
set -euo pipefail

readonly source=/etc/0sim/source least_gib=40
keys=/etc/ssh/authorized_keys.d/root
wipes=false
given=

usage() {
	cat <<-END
		usage: 0sim-install [--key FILE] [--wipe] DISK

		Wipes DISK, once you have agreed, and installs a 0sim appliance on it.

		  --key FILE  the public SSH keys that may log in as root [default: those of this ISO]
		  --wipe      do not ask

	END
	lsblk --nodeps --exclude 1,7,11 --output PATH,SIZE,MODEL,SERIAL
}

refuse() {
	echo "0sim-install: $*. Nothing was changed." >&2
	exit 2
}

# A name that still means this disk after it has been wiped, and after a reboot.
lasting_name() {
	local link
	for link in /dev/disk/by-id/* /dev/disk/by-path/*; do
		if [[ $link != */lvm-pv-* && $link -ef $1 ]]; then
			echo "$link"
			return
		fi
	done
	return 1
}

# Turns each line into a string of Nix.
quote() { sed 's/[\\"$]/\\&/g; s/.*/"&"/'; }

# Prints the template's box.nix.
describe_box() {
	cat <<-END
		{
		  services.zerosim = {
		    box.disk = $(quote <<<"$disk");
		    box.rootSize = "$((gib / 2))G";
		    authorizedKeys.root = [
		$(quote <<<"$key_lines" | sed 's/^/      /')
		    ];
		  };
		}
	END
}

while (($#)); do
	case $1 in
	--wipe) wipes=true ;;
	--key)
		(($# > 1)) || refuse "--key needs a file"
		keys=$2
		shift
		;;
	-h | --help) usage && exit ;;
	-*) refuse "there is no option $1" ;;
	*)
		[[ -z $given ]] || refuse "it takes one disk, and not $given and $1"
		given=$1
		;;
	esac
	shift
done
if [[ -z $given ]]; then
	usage >&2
	exit 2
fi

((EUID == 0)) || refuse "it needs root, so run it with sudo"
uses=$([[ ! -b $given ]] || lsblk --noheadings --raw --output MOUNTPOINT "$given" | xargs)
[[ -z $uses ]] || refuse "$given is in use, as $uses"
bash "$source/modules/box/check-disk.sh" "$given" "$least_gib"
gib=$(($(lsblk --noheadings --nodeps --bytes --output SIZE "$given") >> 30))
disk=$(lasting_name "$given") || refuse "$given has no name under /dev/disk/by-id or by-path"
[[ -r $keys ]] || refuse "cannot read $keys; give --key a file with your public SSH key"
! grep -q 'PRIVATE KEY' "$keys" || refuse "$keys is a private key; give the file that ends in .pub"
key_lines=$(sed -E 's/^\xef\xbb\xbf//; s/^\s+|\s+$//g; /^(#|$)/d' "$keys")
[[ $key_lines ]] || refuse "$keys has no key, so nobody could log in"

echo "This destroys all that is on $disk:"
lsblk --output NAME,SIZE,FSTYPE,LABEL,MODEL "$disk"
if ! $wipes; then
	read -rp 'Type "wipe" to go on: ' answer || true
	[[ $answer == wipe ]] || refuse "you have not agreed; in a script, give --wipe"
fi

flake=$(mktemp -d)
trap 'rm -rf "$flake"' EXIT
cp -r --no-preserve=mode "$source/examples/box/." "$flake"
cp -rH "$source" "$flake/0sim"
describe_box >"$flake/box.nix"
nixos-generate-config --show-hardware-config --no-filesystems >"$flake/hardware-configuration.nix"

build() { nix build --no-link --print-out-paths "path:$flake#nixosConfigurations.box.config.system.build.$1"; }
if ! nix flake lock "path:$flake" || ! system=$(build toplevel) || ! partition=$(build diskoScript); then
	refuse "the system could not be built, which needs a network"
fi

"$partition"
install -d /mnt/etc/nixos /mnt/etc/ssh
cp -r "$flake/." /mnt/etc/nixos
# Whoever has reached the ISO by SSH then knows the box too.
find /etc/ssh/ -maxdepth 1 -name 'ssh_host_*' -exec cp -p -t /mnt/etc/ssh {} +
nixos-install --system "$system" --no-root-passwd --no-channel-copy

echo "0sim is installed. Run poweroff, take out the ISO, and switch the box on again."
