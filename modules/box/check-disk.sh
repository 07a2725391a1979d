#!/usr/bin/env bash
# Refuses a disk that is too small, or whose wiping would put another disk's data at risk.
# It runs before disko, however a box is installed.
#
# usage: check-disk.sh DISK LEAST_GIB
set -euo pipefail
readonly disk=$1 least_gib=$2

refuse() {
	echo "0sim: ${1//$'\n'/ }. Nothing was changed." >&2
	exit 2
}

list() { lsblk --noheadings --raw --paths --output "$@"; }

# Takes the name of a kind of group, and lines that each have a device and its group.
refuse_if_shared() {
	local kind=$1 members=$2 groups others
	groups=$(grep -wF "$own" <<<"$members" | cut -d' ' -f2) || return 0
	others=$(grep -wF "$groups" <<<"$members" | cut -d' ' -f1 | grep -vxF "$own") || return 0
	refuse "$disk shares $kind with $others, whose data would be lost too. If it may go, remove that first"
}

[[ -b $disk ]] || refuse "there is no disk $disk"
[[ $(list TYPE --nodeps "$disk") == disk ]] || refuse "$disk is not a whole disk"
gib=$(($(list SIZE --nodeps --bytes "$disk") >> 30))
((gib >= least_gib)) || refuse "$disk has ${gib}G, and an appliance needs ${least_gib}G"

own=$(list PATH "$disk")
volumes=$(pvs --noheadings --separator ' ' --options pv_name,vg_uuid) ||
	refuse "cannot tell what LVM has on $disk"
refuse_if_shared "an LVM group" "$(sed -En 's/^ *([^ ]+ [^ ]+)/\1/p' <<<"$volumes")"

# The members of these have one UUID, whether or not they have been put together.
pooled='linux_raid_member|zfs_member|btrfs|bcachefs'
members=$(list PATH,UUID,FSTYPE | sed -En "s/^([^ ]+ [^ ]+) ($pooled)$/\1/p")
refuse_if_shared "a RAID array or a pool" "$members"

# disko finds partitions by their labels, and so would write to these.
others=$(list PKNAME,PARTLABEL | sed -n 's/ zerosim-.*//p' | sort -u | grep -vxF "$own" || true)
[[ -z $others ]] || refuse "0sim is installed on $others; take that out or wipe it first"
