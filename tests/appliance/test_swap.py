"""Thin swap lasts, grows, and destroys nothing unless it is told to."""

import pytest

from framework.zerosim import GIB, MIB

SWAP, FOREIGN, SPARE = (f"/dev/disk/by-id/virtio-{name}" for name in ["swap", "foreign", "spare"])
PARTITION = f"{SPARE}-part1"
VOLUME = "/dev/mapper/zerosim-swap"


def report(node, disk, volume, field):
    options = f"--devices {disk} --noheadings --nosuffix --units b -o {field}"
    return node.succeed(f"lvs {options} zerosim/{volume}")


def assert_thin_swap_on(node, disk):
    swap = node.status()["swap"]
    assert swap["devices"] == [VOLUME]
    assert 8 * GIB - MIB < swap["bytes"] <= 8 * GIB
    assert not swap["thin_fill"]["exhausted"]
    script = f"realpath {disk}; lsblk --noheadings --list --inverse -o PATH,ROTA {VOLUME}"
    device, *stack = node.succeed(script).splitlines()
    rotates = dict(line.split() for line in stack)
    assert (rotates[VOLUME], rotates[device]) == ("0", "0")


def release_swap(node, disk):
    """As a reboot would."""
    node.succeed(f"swapoff {VOLUME}; udevadm settle; vgchange --devices {disk} -an zerosim")


def assert_refused(node, settings, message):
    assert not node.rebuild(settings)
    assert message in node.log("zerosim-swap")


def test_it_comes_back_after_a_reboot_even_from_a_damaged_pool(node):
    assert_thin_swap_on(node, SWAP)
    group = report(node, SWAP, "swap", "vg_uuid")
    offset = node.succeed("dmsetup table zerosim-pool_tmeta").split()[-1]
    release_swap(node, SWAP)
    node.succeed(f"dd if=/dev/urandom of={SWAP} bs=512 seek={offset} count=64 conv=fsync")
    node.reboot()
    assert_thin_swap_on(node, SWAP)
    assert report(node, SWAP, "swap", "vg_uuid") == group


def test_setting_up_again_changes_nothing(node):
    before = report(node, SWAP, "swap", "lv_uuid")
    node.succeed("systemctl restart zerosim-swap")
    assert report(node, SWAP, "swap", "lv_uuid") == before
    assert_thin_swap_on(node, SWAP)


def test_a_disk_with_a_file_system_is_refused_and_left_intact(node):
    before = node.succeed(f"mkfs.ext4 -q {FOREIGN}; cksum <{FOREIGN}")
    assert_refused(node, "foreign", f"{FOREIGN} holds ext4, and was left alone")
    # Nor is it wiped for swap that cannot move to it yet.
    assert_refused(node, "wipe", "moves only at a reboot")
    assert node.succeed(f"cksum <{FOREIGN}") == before


def test_so_is_somebody_elses_group_of_the_same_name(node):
    release_swap(node, SWAP)
    node.succeed(f"vgcreate --yes --devices {FOREIGN} zerosim {FOREIGN}")
    assert_refused(node, "foreign", "holds the LVM group zerosim")
    node.succeed(f"echo ,128M | sfdisk --quiet {SPARE}; udevadm settle")
    assert_refused(node, "partition", "holds another LVM group called zerosim")


def test_wipe_takes_a_disk_unless_it_is_in_use(node):
    node.succeed(f"lvcreate --devices {FOREIGN} --yes --size 8M --name mine zerosim")
    assert_refused(node, "wipe", "is in use, and was not wiped")
    node.succeed(f"udevadm settle; vgchange --devices {FOREIGN} -an zerosim")
    node.succeed("systemctl restart zerosim-swap")
    assert_thin_swap_on(node, FOREIGN)


def test_a_volume_that_somebody_adds_to_our_pool_is_not_removed(node):
    node.succeed(f"lvcreate --devices {FOREIGN} -an -V 8M -n mine --thinpool pool zerosim")
    release_swap(node, FOREIGN)
    assert_refused(node, "foreign", "holds the LVM volume mine")


def test_the_pool_grows_with_its_partition_while_in_use(node):
    assert node.rebuild("partition"), node.log("zerosim-swap")
    before, size = report(node, PARTITION, "pool", "lv_uuid,lv_size").split()
    assert int(size) < 128 * MIB

    node.succeed(f"echo ,+ | sfdisk --quiet --force --no-reread --no-tell-kernel -N 1 {SPARE}")
    node.succeed(f"partx --update $(realpath {SPARE}); systemctl restart zerosim-swap")
    after, size, metadata = report(
        node, PARTITION, "pool", "lv_uuid,lv_size,lv_metadata_size"
    ).split()
    assert (after, int(size) // GIB) == (before, 255)
    # Linux's own guide is 48 bytes for each chunk.
    assert int(metadata) > 48 * int(size) / (128 << 10)
    assert_thin_swap_on(node, PARTITION)


@pytest.mark.soak
def test_a_member_hears_of_a_full_disk(boot):
    with boot("disk") as node:
        status, message = node.run("0sim run -m 4G --window 32M --workload verify", user="alice")
        assert status == 125, message
        assert "the platform's disk has" in message
        assert "enlarge the swap disk" in message
