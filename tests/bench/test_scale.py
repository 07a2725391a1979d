"""Terabytes on a small platform with a small disk."""

import pytest

from bench import report
from framework.checkout import ROOT
from framework.zerosim import GIB, MIB

# Above 978 GiB an AMD machine's RAM resumes at 1 TiB, not 4 GiB. That hole spares Linux a second
# pass over its memory map, and would bend the line.
LINE = [100, 400, 960]


def boot(zerosim, gib, platform):
    run = zerosim.run(
        *("-m", f"{gib}G", "--platform-memory", f"{platform}G", "--platform-disk", "256M"),
        *("--engine", "tcg", "--append", "quiet nokaslr", "--", "free", "-b"),
        timeout=3600,
    ).ok()
    assert 0.97 * gib * GIB < int(run.stdout.split(b"Mem:")[1].split()[0]) <= gib * GIB
    if gib in LINE:
        assert "e820: [mem 0x0000000100000000-" in run.console
    memory, wall = run.result["memory"], run.result["time"]["wall_s"]
    peak, spilled = memory["platform_peak_bytes"] / MIB, memory["spilled_bytes"] / MIB
    row = [f"{gib:,} GiB", f"{platform} GiB", f"{wall:,.0f} s", f"{peak:,.0f} MiB"]
    # A platform that is full spills, so its peak alone would stop growing.
    return wall, peak + spilled, [*row, f"{spilled:.0f} MiB"]


def write(name, rows):
    header = ["Target", "Platform", "Wall time", "Platform's peak", "Spilled"]
    report.fill(ROOT / "docs/benchmarks.md", {name: report.table(header, rows)})


def slopes(values):
    return [(values[i + 1] - values[i]) / (LINE[i + 1] - LINE[i]) for i in range(2)]


def is_linear(values, tolerance):
    early, late = slopes(values)
    return early / tolerance < late < early * tolerance


def test_neither_a_square_nor_a_ceiling_passes_for_a_line():
    assert is_linear([500 + gib / 3 for gib in LINE], 1.2)
    assert not is_linear([500 + gib**2 / 3000 for gib in LINE], 1.5)
    assert not is_linear([min(gib, 500) for gib in LINE], 1.5)


@pytest.mark.figures
def test_time_and_memory_grow_linearly(zerosim):
    walls, held, rows = zip(*(boot(zerosim, gib, 2) for gib in LINE), strict=True)
    write("line", rows)
    assert is_linear(walls, 1.5)
    assert is_linear(held, 1.4)
    assert max(slopes(held)) < 0.5, "MiB for each GiB"


@pytest.mark.figures
def test_terabytes_boot(zerosim):
    write("terabytes", [boot(zerosim, gib, ram)[2] for gib, ram in [(1024, 2), (4096, 6)]])
