#!/usr/bin/env bash
# Runs Linux's mm or zswap selftests, in a target that has a scratch disk.
#
# usage: run.sh SELFTESTS mm|zswap
set -u

mountpoint -q /sys/kernel/debug || mount -t debugfs debug /sys/kernel/debug
mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup /sys/fs/cgroup
mkswap -q /dev/vda && swapon /dev/vda || exit

# They write beside themselves.
cp -r "$1" /dev/shm/selftests || exit
case $2 in
mm) cd /dev/shm/selftests/mm && bash ./run_vmtests.sh ;;
zswap) /dev/shm/selftests/test_zswap ;;
esac
echo finished
