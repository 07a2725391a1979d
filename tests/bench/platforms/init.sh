#!/bin/sh
# Starts an embedded platform for a benchmark. These words on the kernel's
# command line reach it as variables:
#
#   compressor=NAME  zswap's, where it is a module. The pool is then zsmalloc
#   thp=never        no huge pages
#   thp=split        swap looks rotational, so Linux splits a huge page and gives
#                    it to zswap. Otherwise it would go to the disk whole
#   spill=no         nothing is written to swap
set -eu
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t sysfs sys /sys

modules=/$(uname -r)
if [ -d "$modules" ]; then
	while read -r module; do
		insmod "$modules/$module"
	done <"$modules/order"
fi
if [ "${compressor-}" ]; then
	echo zsmalloc >/sys/module/zswap/parameters/zpool
	echo "$compressor" >/sys/module/zswap/parameters/compressor
fi
mount -t squashfs -o ro /dev/vda /root

# Whatever the platform writes to this file later has no effect.
pin() {
	echo "$2" >"$1"
	echo "$2" >/dev/pinned
	mount --bind /dev/pinned "$1"
}
case ${thp-} in
never) pin /sys/kernel/mm/transparent_hugepage/enabled never ;;
split) pin /sys/block/vdb/queue/rotational 1 ;;
esac

if [ "${spill-}" = no ]; then
	mount -t cgroup2 cgroup /sys/fs/cgroup
	echo 0 >/sys/fs/cgroup/memory.zswap.writeback
fi

mount --move /dev /root/dev
mount --move /sys /root/sys
exec switch_root /root /sbin/init
