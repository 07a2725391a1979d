"""Thin swap lasts, grows, and destroys nothing unless it is told to."""

import pytest

from framework.zerosim import GIB, MIB

FOREIGN = "/dev/disk/by-id/virtio-foreign"
SPARE = "/dev/disk/by-id/virtio-spare"


def identity(node, volume):
    return node.succeed(f"lvs --noheadings -o lv_uuid zerosim/{volume}")


def pool_bytes(node):
    return int(node.succeed("lvs --noheadings --nosuffix --units b -o lv_size zerosim/pool"))


def assert_thin_swap_on(node, disk):
    swap = node.status()["swap"]
    assert swap["devices"] == ["/dev/mapper/zerosim-swap"]
    assert 8 * GIB - MIB < swap["bytes"] <= 8 * GIB
    assert not swap["thin_fill"]["exhausted"]
    lower = node.succeed("lsblk --noheadings --list --inverse -o PATH /dev/mapper/zerosim-swap")
    assert node.succeed(f"realpath {disk}") in lower.split()
    assert node.succeed("lsblk --noheadings --nodeps -o ROTA /dev/mapper/zerosim-swap") == "0"


def release_swap(node):
    """As a reboot would. The group gets another name, so that plain LVM commands find the next."""
    node.succeed("swapoff /dev/mapper/zerosim-swap; udevadm settle; vgchange -an zerosim")
    node.succeed("vgrename zerosim old$RANDOM")


def test_setting_up_again_changes_nothing(node):
    assert_thin_swap_on(node, "/dev/disk/by-id/virtio-swap")
    before = identity(node, "swap")
    node.succeed("systemctl restart zerosim-swap")
    assert identity(node, "swap") == before
    assert_thin_swap_on(node, "/dev/disk/by-id/virtio-swap")


def test_it_comes_back_after_a_reboot_with_the_pool_empty(node):
    before = identity(node, "pool")
    node.succeed("swapoff /dev/mapper/zerosim-swap")
    node.succeed("dd if=/dev/zero of=/dev/mapper/zerosim-swap bs=1M seek=1 count=32 oflag=direct")
    assert node.status()["swap"]["thin_fill"]["data"] > 0.25
    node.reboot()
    assert_thin_swap_on(node, "/dev/disk/by-id/virtio-swap")
    assert identity(node, "pool") == before
    assert node.status()["swap"]["thin_fill"]["data"] < 0.01


def test_a_disk_with_a_file_system_is_refused_and_left_intact(node):
    node.succeed(f"mkfs.ext4 -q {FOREIGN}")
    before = node.succeed(f"cksum <{FOREIGN}")
    assert not node.rebuild("foreign")
    assert f"{FOREIGN} holds ext4, and was left alone" in node.log("zerosim-swap")
    # Nor is it wiped for swap that cannot move to it yet.
    assert not node.rebuild("wipe")
    assert "moves only at a reboot" in node.log("zerosim-swap")
    assert node.succeed(f"cksum <{FOREIGN}") == before


def test_so_is_somebody_elses_group_of_the_same_name(node):
    release_swap(node)
    node.succeed(f"wipefs --all {FOREIGN}; vgcreate zerosim {FOREIGN}")
    assert not node.rebuild("foreign")
    assert "holds LVM2_member" in node.log("zerosim-swap")


def test_wipe_takes_a_disk_unless_it_is_in_use(node):
    node.succeed("lvcreate --yes --size 8M --name mine zerosim")
    assert not node.rebuild("wipe")
    assert "is in use, and was not wiped" in node.log("zerosim-swap")
    node.succeed("udevadm settle; vgchange -an zerosim; systemctl restart zerosim-swap")
    assert_thin_swap_on(node, FOREIGN)


def test_the_pool_grows_with_its_partition_while_in_use(node):
    release_swap(node)
    node.succeed(f"echo ,128M | sfdisk --quiet {SPARE}; udevadm settle")
    assert node.rebuild("partition"), node.log("zerosim-swap")
    assert pool_bytes(node) < 128 * MIB
    before = identity(node, "swap")

    node.succeed(f"echo ,+ | sfdisk --quiet --force --no-reread --no-tell-kernel -N 1 {SPARE}")
    node.succeed(f"partx --update $(realpath {SPARE}); systemctl restart zerosim-swap")
    assert pool_bytes(node) > 990 * MIB
    assert identity(node, "swap") == before
    assert_thin_swap_on(node, f"{SPARE}-part1")


@pytest.mark.soak
def test_a_member_hears_of_a_full_disk(boot):
    with boot("disk") as node:
        status, message = node.run("0sim run -m 4G --window 32M --workload verify", user="alice")
        assert status == 125, message
        assert "has filled the platform's disk\n" in message
