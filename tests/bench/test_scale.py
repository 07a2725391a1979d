"""Terabytes on a small platform with a small disk."""

import pytest

from bench import report
from framework.checkout import ROOT
from framework.zerosim import GIB, MIB

pytestmark = pytest.mark.figures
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
    return wall, peak, [*row, f"{spilled:.0f} MiB"]


def write(name, rows):
    header = ["Target", "Platform", "Wall time", "Platform's peak", "Spilled"]
    report.fill(ROOT / "docs/benchmarks.md", {name: report.table(header, rows)})


def test_time_and_memory_grow_linearly(zerosim):
    walls, peaks, rows = zip(*(boot(zerosim, gib, 2) for gib in LINE), strict=True)
    write("line", rows)
    for values, tolerance in [(walls, 1.5), (peaks, 1.2)]:
        early, late = ((values[i + 1] - values[i]) / (LINE[i + 1] - LINE[i]) for i in range(2))
        assert late < tolerance * early


def test_terabytes_boot(zerosim):
    write("terabytes", [boot(zerosim, gib, ram)[2] for gib, ram in [(1024, 2), (4096, 6)]])
