#!/bin/sh
# The initramfs of the ISO. It puts a throwaway layer over the root, and becomes systemd.
set -eu
/bin/busybox --install -s /bin
mount -t devtmpfs none /dev
mkdir /iso /lower /layer /new
until mount -t iso9660 -o ro /dev/sr0 /iso 2>/dev/null; do sleep 1; done
mount -t squashfs -o loop,ro /iso/root.squashfs /lower
mount -t tmpfs -o mode=755 none /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work none /new

cd /new
mkdir -p dev iso root/.ssh usr/lib/0sim usr/lib/modules
mount --bind /iso/0sim usr/lib/0sim
mount --bind /iso/modules usr/lib/modules
cp /iso/authorized_keys root/.ssh
cp /iso/announce.sh usr/local/bin
mount --move /iso iso
mount --move /dev dev

rm -r etc/systemd/system/timers.target.wants
chroot . systemctl --quiet --root=/ enable systemd-networkd zerosim-announce \
	zerosim-calibrate zerosim-swap zerosim-guard zerosim-targets zerosim-monitor zerosim-queue
exec switch_root . /usr/lib/systemd/systemd --unit=multi-user.target
