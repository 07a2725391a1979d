"""zbit's stress from inside a two-vCPU target, whose memory the platform keeps evicting."""

import re
from pathlib import Path

import pytest

from framework import bare
from framework.checkout import lib_with

SOURCES = sorted((Path(__file__).parent / "zbit").glob("*.c"))
# Not opted in, so that the target's own kernel leaves the evicting to the platform. The stress
# reuses its memory, so dd keeps the platform's window moving.
SCRIPT = """
echo always >/sys/kernel/mm/transparent_hugepage/enabled
echo 0 >/sys/kernel/mm/transparent_hugepage/use_zero_page
mkswap -q /dev/ram0
swapon /dev/ram0
while dd if=/dev/zero of=/dev/null bs=600M count=1 status=none; do :; done >/dev/null 2>&1 &
stress_swap=/dev/ram0 stress_disk=/dev/vda stress_seconds=$1 ./zbit stress off
"""


@pytest.mark.parametrize(
    ("kernel", "seconds"),
    [
        pytest.param("platform_kernel", 60, id="plain"),
        pytest.param("debug_kernel", 1800, id="debug", marks=pytest.mark.soak),
    ],
)
def test_a_target_loses_no_write(zerosim, lib, tmp_path, request, kernel, seconds):
    bare.compile_static(SOURCES, zerosim.cwd / "zbit", ["-pthread"])
    zerosim.env["ZEROSIM_LIB"] = str(lib_with(tmp_path, lib, request.getfixturevalue(kernel)))
    run = zerosim.run(
        *("--platform-memory", "1G", "--platform-cpus", "2", "--window", "32M"),
        # Room during a swapoff for dd, the stress and a full RAM disk, which never shrinks.
        *("-m", "1536M", "-c", "2"),
        # The stress is to last so long on the wall, however little of that the target gets.
        *("--clock", "host", "--scratch-disk", "1M", *zerosim.quick),
        *("--append", "brd.rd_size=262144", "--", "sh", "-ec", SCRIPT, "sh", str(seconds)),
        timeout=seconds + 1800,
    ).ok()
    lines = re.findall(r"^@ stress off (\w+) (\d+)$", run.stdout.decode(), re.M)
    seen, memory = {name: int(value) for name, value in lines}, run.result["memory"]
    print(seen, memory)
    assert (seen["errors"], seen["done"]) == (0, 1)
    assert min(seen["checks"], memory["dropped_bytes"], memory["decompressed_bytes"]) > 0
    assert memory["evicted_extents"] > 300
