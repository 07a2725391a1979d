"""ztier beside zbud and zsmalloc, under the stride codec on a bare kernel."""

import re
from pathlib import Path

import pytest

from bench import report
from framework import bare
from framework.checkout import ROOT

pytestmark = pytest.mark.figures
POOLS = ["ztier", "zsmalloc", "zbud"]
# The most random words in a page.
KINDS = {"Tiny": 10, "Large": 400}
STEPS = {"filled": "Full", "freed": "90% freed", "shrunk": "Then shrunk", "refilled": "Refilled"}
# zswap's own, which it counts with any pool.
METADATA_BYTES = 49


def bytes_per_page(kernel, initramfs, disk, pool, words):
    console = bare.boot_qemu(
        kernel,
        initramfs,
        memory="1G",
        append=f"zswap.enabled=1 zswap.zpool={pool} zswap.compressor=stride words={words}",
        extra_args=["-drive", f"if=virtio,format=raw,file={disk}"],
    )
    found = re.findall(r"^@ (\w+) (\d+) (\d+)$", console, re.M)
    return {step: int(size) / int(pages) - METADATA_BYTES for step, pages, size in found}


def test_ztier_is_smallest_when_full_and_when_compacted(platform_kernel, tmp_path):
    initramfs = bare.build_init([Path(__file__).with_name("pools.c")], tmp_path)
    disk = tmp_path / "swap"
    with disk.open("wb") as file:
        file.truncate(1 << 30)
    costs = {
        (kind, pool): bytes_per_page(platform_kernel, initramfs, disk, pool, words)
        for kind, words in KINDS.items()
        for pool in POOLS
    }
    rows = [[", ".join(arm), *(f"{costs[arm][step]:,.0f}" for step in STEPS)] for arm in costs]
    table = report.table(["Objects and pool", *STEPS.values()], rows)
    report.fill(ROOT / "docs/benchmarks.md", {"pools": table})

    for step in ["filled", "shrunk", "refilled"]:
        ztier, zsmalloc, zbud = (costs["Tiny", pool][step] for pool in POOLS)
        assert ztier < zsmalloc < zbud
        assert costs["Large", "ztier"][step] < 1.05 * costs["Large", "zsmalloc"][step]
