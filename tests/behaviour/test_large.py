"""What would stop a large target does not."""

import re

import pytest

from framework.zerosim import GIB, MIB, TIB

pytestmark = pytest.mark.soak


def e820_bytes(run):
    ranges = re.findall(r"BIOS-e820: \[mem (0x\w+)-(0x\w+)\] +(?:usable|System RAM)", run.console)
    return sum(int(end, 16) - int(start, 16) + 1 for start, end in ranges)


@pytest.mark.parametrize(
    "size", [1000 * GIB, TIB, 9 * TIB, 16 * TIB], ids=["1000G", "1T", "9T", "16T"]
)
def test_the_whole_size_reaches_the_memory_map(zerosim, size):
    options = ["-m", f"{size}B", "--platform-memory", "4G", "--append", "mem=2G", "--engine", "tcg"]
    run = zerosim.run(*options, "cat", "/sys/devices/system/node/online").ok()
    print(run.stderr)
    assert 0 <= size - e820_bytes(run) < MIB
    assert run.stdout == b"0\n"
    assert not [warning for warning in run.result["warnings"] if "memory map" in warning]
