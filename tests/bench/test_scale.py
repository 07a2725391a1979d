"""Terabytes on a small platform with a small disk."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bench import report
from framework.checkout import BUILD, ROOT
from framework.zerosim import GIB, MIB, Zerosim

# Above 978 GiB an AMD machine's RAM resumes at 1 TiB, not 4 GiB. That hole spares Linux a second
# pass over its memory map, and would bend the line.
LINE = [100, 400, 960]
# The most that an AMD machine with 46 address bits can have.
LARGEST = 63 * 1024 - 30


def boot(zerosim, gib, platform):
    run = zerosim.run(
        *("-m", f"{gib}G", "--platform-memory", f"{platform}M", "--platform-disk", "256M"),
        *("--engine", "tcg", "--append", "quiet nokaslr", "--", "free", "-b"),
        timeout=3 * 3600,
    ).ok()
    assert 0.97 * gib * GIB < int(run.stdout.split(b"Mem:")[1].split()[0]) <= gib * GIB
    if gib in LINE:
        assert "e820: [mem 0x0000000100000000-" in run.console
    memory, wall = run.result["memory"], run.result["time"]["wall_s"]
    peak, spilled = memory["platform_peak_bytes"] / MIB, memory["spilled_bytes"] / MIB
    row = [f"{gib:,} GiB", f"{platform:,} MiB", f"{wall:,.0f} s", f"{peak:,.0f} MiB"]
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
def test_time_grows_linearly_and_memory_hardly(zerosim):
    walls, held, rows = zip(*(boot(zerosim, gib, 2048) for gib in LINE), strict=True)
    print(*rows, sep="\n")
    assert is_linear(walls, 1.5)
    assert held[-1] - held[0] < 0.05 * (LINE[-1] - LINE[0]), "MiB for each GiB"


@pytest.mark.figures
def test_terabytes_boot(zerosim):
    write("terabytes", [boot(zerosim, gib, ram)[2] for gib, ram in [(1024, 768), (16384, 2048)]])


@pytest.mark.figures
def test_the_largest_target_boots(zerosim):
    options = ["--engine", "tcg", "--platform-memory", "8G", "--dry-run"]
    assert zerosim.call("run", "-m", f"{LARGEST + 2}G", *options).returncode == 2
    write("largest", [boot(zerosim, LARGEST, 8192)[2]])


@pytest.mark.figures
def test_a_further_terabyte_beside_another_revision(tmp_path):
    if not (BUILD / "base").exists():
        pytest.skip("`make bench BASE=REV` has not built another revision")

    def further(build):
        (tmp_path / build.name).mkdir()
        with Zerosim(build / "bin/0sim", tmp_path / build.name) as zerosim:
            one, two = (boot(zerosim, gib, 4096)[0] for gib in [1024, 2048])
        print(f"{build.name}: {one:.0f} s for 1 TiB, and {two:.0f} s for 2 TiB")
        return two - one

    with ThreadPoolExecutor() as pool:
        assert min(pool.map(further, [BUILD / "base", BUILD])) > 0
