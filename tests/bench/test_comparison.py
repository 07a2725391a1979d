"""Density and speed, against their bars and against stock Linux. See docs/benchmarks.md."""

import os

import pytest

from bench import report
from bench.arms import LIKE_STOCK, NO_ZBIT, OURS, SPILLING, STOCK, WITHOUT_A_SHORTCUT
from bench.figures import DISK, RAM, Hidden, cells_of, compared, headline, timed
from bench.runs import Runs
from framework.checkout import BUILD, ROOT
from framework.zerosim import GIB

pytestmark = pytest.mark.figures
DOCS = ROOT / "docs"


@pytest.fixture(scope="module")
def runs(program, lib):
    resume = bool(os.environ.get("ZEROSIM_BENCH_RESUME"))
    runs = Runs(DOCS / "benchmarks.csv", program, lib, BUILD / "stock", resume=resume)
    yield runs
    report.fill(DOCS / "benchmarks.md", report.tables(runs))


@pytest.mark.parametrize(
    ("arm", "workload", "least"),
    [
        pytest.param(OURS, "touch", 1200, id="touch"),
        pytest.param(OURS, "idle", 800, id="idle"),
        pytest.param(OURS, "memcached", 1800, id="memcached"),
        pytest.param(SPILLING, "memcached", 10, id="spilling"),
    ],
)
def test_density(runs, arm, workload, least):
    growth = headline(arm, workload)
    runs.make(growth.cells)
    # Not as a density, since the growth may be lost in the noise.
    assert growth.of(runs, RAM, DISK) <= (growth.gib[1] - growth.gib[0]) * GIB / least


def test_spilling_trades_disk_for_ram(runs):
    keeping, spilling = (headline(arm, "memcached") for arm in [OURS, SPILLING])
    runs.make(cells_of([keeping, spilling]))
    assert spilling.of(runs, RAM) < 0.75 * keeping.of(runs, RAM)


def test_density_beside_stock_linux(runs):
    ours, *stock = growths = [compared(arm) for arm in report.COMPARED]
    runs.make(cells_of(growths))
    assert all(growth.is_above_noise(runs) for growth in stock)
    assert 4 * ours.of(runs, RAM, DISK) < min(growth.of(runs, RAM, DISK) for growth in stock)


@pytest.mark.parametrize(("workload", "most"), [("touch", 0.25e9), ("memcached", 0.45e9)])
def test_hidden_instructions(runs, workload, most):
    ours = Hidden(OURS, workload)
    runs.make(ours.cells)
    assert 0 < ours.per_gib(runs) <= most


@pytest.mark.parametrize("workload", report.WORKLOADS)
def test_speed_beside_stock_linux(runs, workload):
    ours, *stock = (timed(arm, workload) for arm in [OURS, *STOCK, NO_ZBIT])
    counted = Hidden(LIKE_STOCK, workload)
    runs.make(cells_of([ours, *stock, counted]))
    assert len({runs[cell]["cpu_model"] for cell in cells_of([ours, *stock])}) == 1
    assert min(other.seconds_per_gib(runs) for other in stock) >= 1.5 * ours.seconds_per_gib(runs)


def test_with_each_shortcut_off(runs):
    arms = [OURS, *WITHOUT_A_SHORTCUT]
    runs.make(cells_of(Hidden(arm, workload) for arm in arms for workload in report.WORKLOADS))
    ours, *rest = (report.hidden(runs, a, "memcached") for a in arms)
    assert ours < min(rest)
