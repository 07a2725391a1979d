#!/bin/bash
# Puts a throwaway layer over the root, installs the settings that the kernel's
# command line names, and becomes systemd.
set -eu
export PATH=/usr/sbin:/usr/bin
mount -t tmpfs -o mode=755 none /mnt
mkdir /mnt/{upper,work,root}
mount -t overlay -o lowerdir=/,upperdir=/mnt/upper,workdir=/mnt/work none /mnt/root
cd /mnt/root
mkdir -p dev etc/0sim usr/lib/{0sim,modules} srv/settings
for share in usr/lib/0sim usr/lib/modules srv/settings; do
	mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose "${share##*/}" "$share"
done
# Like a NixOS box, the node has a QEMU of its own.
mount -t tmpfs none usr/lib/0sim/qemu
if [[ ${keeps_state-} ]]; then
	mkdir -p srv/state home/alice var/lib/zerosim{,-queue}
	mount -t 9p -o trans=virtio,msize=512000 state srv/state
	install -d -o 1000 srv/state/alice
	mkdir -p srv/state/{queue,targets}
	mount --bind srv/state/targets var/lib/zerosim
	mount --bind srv/state/alice home/alice
	mount --bind srv/state/queue var/lib/zerosim-queue
fi
cp "srv/settings/${settings:?}.toml" etc/0sim/platform.toml
mount --move /dev dev
pivot_root . mnt
mount -t proc proc /proc

# Debian's housekeeping would only take time.
rm -r /etc/systemd/system/timers.target.wants
systemctl --quiet --root=/ mask ldconfig systemd-journal-catalog-update e2scrub_reap getty-static
systemctl --quiet --root=/ enable test-shell zerosim-{calibrate,swap,guard,targets,monitor,queue}
exec /usr/lib/systemd/systemd --unit=multi-user.target
