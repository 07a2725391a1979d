"""An image boots with no screen, says where it is, and lets only its key in.

$ZEROSIM_TEST_IMAGE and $ZEROSIM_TEST_IMAGE_KEY name one and its private key, as the flake's checks
do. Without them, the image is an ISO that is built from Debian's packages.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from framework.checkout import BUILD, ROOT
from framework.ssh import SshNode

pytestmark = pytest.mark.soak
OVMF = os.environ.get("ZEROSIM_TEST_OVMF", "/usr/share/ovmf/OVMF.fd")
ANNOUNCEMENT = r"0sim: SSH is at .*\b10\.0\.2\.15\b.*, with the host key (\S+)\s"


@pytest.fixture(scope="module")
def image(request, tmp_path_factory):
    if given := os.environ.get("ZEROSIM_TEST_IMAGE"):
        return Path(given), Path(os.environ["ZEROSIM_TEST_IMAGE_KEY"])
    folder, kernel = tmp_path_factory.mktemp("iso"), request.getfixturevalue("distribution_kernel")
    iso, key = folder / "0sim.iso", folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    subprocess.run(
        [ROOT / "tests/images/iso/build.sh", iso, BUILD, kernel, f"{key}.pub"], check=True
    )
    return iso, key


@pytest.fixture(scope="module", params=["bios", "uefi"])
def node(request, image, tmp_path_factory):
    firmware = OVMF if request.param == "uefi" else None
    with SshNode(*image, firmware, tmp_path_factory.mktemp(request.param)) as node:
        node.wait_for(lambda: re.search(ANNOUNCEMENT, node.shown()))
        node.wait_for(lambda: node.run("true")[0] == 0)
        node.wait_for_boot()
        assert (node.run("test -d /sys/firmware/efi")[0] == 0) == bool(firmware)
        yield node
        assert node.kernel_complaints() == []


def test_the_console_shows_the_host_key_that_ssh_sees(node):
    seen = subprocess.check_output(["ssh-keygen", "-lf", node.known_hosts], text=True)
    assert re.search(ANNOUNCEMENT, node.shown())[1] == seen.split()[1]


def test_there_is_no_way_in_without_the_key(node):
    refusal = node.ssh("-oPubkeyAuthentication=no", "true")
    assert "Permission denied (publickey)" in refusal.stderr


def test_it_is_an_appliance_whose_swap_is_in_ram(node):
    assert "-0sim" in node.succeed("uname -r")
    assert node.succeed("cat /sys/module/zswap/parameters/zpool") == "ztier"
    assert node.status()["swap"]["devices"] == ["/dev/ram0"]
    assert node.unit("zerosim-guard", "ActiveState") == "active"


def test_it_gives_a_first_result(node):
    status, said = node.run("cd; 0sim run -m 16G --engine host --out first -- free -h")
    if "its kernel lacks the workarounds" in said:
        pytest.skip("this image's kernel runs targets only on real hardware")
    assert status == 0, said
    result = json.loads(node.succeed("cat ~/first/result.json"))
    assert (result["outcome"], result["warnings"]) == ("ok", [])
    assert re.search(r"Mem: +15Gi", said)
