"""The ISO's 0sim-install, on real disks. Stand-ins for Nix and disko say when they are called."""

import base64
import shlex

import pytest

from framework.checkout import ROOT

DISK, OTHER = "/dev/disk/by-id/virtio-system", "/dev/disk/by-id/virtio-other"
FOLDER = "/tmp/installer"
KEY = 'from="10.*" ssh-ed25519 AAAA a\\b ${c}'
BTRFS = "mkfs.btrfs --quiet --mixed --nodiscard"
STAND_INS = {
    "nix": '[ -z "$OFFLINE" ] || exit 1\n'
    "case $* in *toplevel) echo /system ;; *diskoScript) command -v disko ;; esac",
    "disko": "echo called disko; mkdir -p /mnt; mount -t tmpfs none /mnt",
    "nixos-generate-config": "echo found hardware",
    "nixos-install": 'echo called nixos-install "$@"; cat /mnt/etc/nixos/*.nix',
}


@pytest.fixture(scope="module")
def install(node):
    files = {name: f"#!/bin/sh\n{text}\n" for name, text in STAND_INS.items()}
    files["install.sh"] = (ROOT / "hosts/iso/install.sh").read_text()
    files["check-disk.sh"] = (ROOT / "modules/box/check-disk.sh").read_text()
    files["key.pub"] = f"\ufeff# As Notepad saves it\r\n\r\n {KEY} \r\n"
    files["key"] = "-----BEGIN OPENSSH PRIVATE KEY-----\n"
    node.succeed(f"mkdir -p {FOLDER} /etc/0sim/source/{{examples,modules}}/box")
    for name, text in files.items():
        node.succeed(f"base64 -d <<<{base64.b64encode(text.encode()).decode()} >{FOLDER}/{name}")
    node.succeed(f"chmod +x {FOLDER}/*; mv {FOLDER}/check-disk.sh /etc/0sim/source/modules/box")

    def install(args, before=""):
        command = f"{before} unshare --mount bash install.sh --key key.pub {args}"
        return node.run(f"cd {FOLDER}; PATH={FOLDER}:$PATH; {command}")

    return install


@pytest.mark.parametrize(
    ("before", "args", "why"),
    [
        ("", DISK, "you have not agreed"),
        ("yes |", DISK, "you have not agreed"),
        ("OFFLINE=1", f"--wipe {DISK}", "could not be built"),
        ("", "--wipe /dev/disk/by-id/virtio-swap", "is in use, as [SWAP]"),
        ("", "--wipe /dev/disk/by-id/virtio-foreign", "an appliance needs 40G"),
        ("", "--wipe /dev/null", "there is no disk /dev/null"),
        ("", f"--wipe {DISK} {DISK}", "it takes one disk"),
        ("", f"--wipe {DISK} --key", "--key needs a file"),
        ("", f"--wipe {DISK} --key absent", "cannot read absent"),
        ("", f"--wipe {DISK} --key /dev/null", "nobody could log in"),
        ("", f"--wipe {DISK} --key key", "is a private key"),
        ("", "--wipe", "usage:"),
    ],
)
def test_nothing_is_wiped_unasked_or_in_vain(install, before, args, why):
    status, said = install(args, before)
    assert (status, why in said, "called" in said) == (2, True, False), said


@pytest.mark.parametrize(("before", "args"), [("echo wipe |", ""), ("", "--wipe")])
def test_the_template_gets_the_disks_lasting_name_and_the_key(node, install, before, args):
    status, said = install(f"{args} {shlex.quote(node.succeed(f'realpath {DISK}'))}", before)
    assert status == 0, said
    assert said.index("called disko") < said.index("called nixos-install --system /system")
    assert f'box.disk = "{DISK}";' in said
    assert 'box.rootSize = "50G";' in said
    assert '[\n      "from=\\"10.*\\" ssh-ed25519 AAAA a\\\\b \\${c}"\n    ];' in said
    assert "found hardware" in said


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (f"vgcreate --quiet wide {DISK} {OTHER}", "shares an LVM group with /dev/vd"),
        (f"{BTRFS} {DISK} {OTHER}", "shares a RAID array or a pool with /dev/vd"),
        (f"{BTRFS} {DISK}; {BTRFS} {OTHER}", None),
        (f"echo name=zerosim-root | sfdisk --label gpt {DISK}", None),
        (f"echo name=zerosim-root | sfdisk --label gpt {OTHER}", "0sim is installed on /dev/vd"),
        (f"vgcreate --quiet own {DISK}; vgcreate --quiet another {OTHER}", None),
    ],
)
def test_no_other_disk_is_at_risk(node, install, make, why):
    node.succeed(f"{make}; udevadm settle")
    status, said = install(f"--wipe {DISK}")
    node.succeed(f"wipefs --all {DISK} {OTHER}; udevadm settle")
    assert (status, "called" in said) == ((2, False) if why else (0, True)), said
    assert not why or why in said


def test_a_partition_is_no_disk(node, install):
    node.succeed(f"echo , | sfdisk --label gpt {DISK}; udevadm settle")
    status, said = install(f"--wipe {DISK}-part1")
    node.succeed(f"wipefs --all {DISK}; udevadm settle")
    assert (status, "is not a whole disk" in said, "called" in said) == (2, True, False), said
