#!/usr/bin/env bash
# Runs Linux's mm and zswap selftests, in a target that has a scratch disk.
#
# usage: run.sh SELFTESTS
set -u

mountpoint -q /sys/kernel/debug || mount -t debugfs debug /sys/kernel/debug
mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup /sys/fs/cgroup
mkswap -q /dev/vda && swapon /dev/vda || exit

# They write beside themselves.
cp -r "$1" /dev/shm/selftests || exit
/dev/shm/selftests/test_zswap
cd /dev/shm/selftests/mm && bash ./run_vmtests.sh
echo finished
