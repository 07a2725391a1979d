"""Density and speed, against their bars and against stock Linux. See docs/benchmarks.md."""

import os
from statistics import median

import pytest

from bench import report
from bench.arms import KEEPING, OURS, SPILLING, STOCK, WITHOUT_A_SAVING, WITHOUT_A_SHORTCUT
from bench.figures import Hidden, cells_of, compared, headline, spilled
from bench.runs import Runs
from framework.checkout import BUILD, ROOT

pytestmark = pytest.mark.bench
DOCS = ROOT / "docs"


@pytest.fixture(scope="module")
def runs(program, lib):
    resume = bool(os.environ.get("ZEROSIM_BENCH_RESUME"))
    runs = Runs(DOCS / "benchmarks.csv", program, lib, BUILD / "stock", resume=resume)
    yield runs
    report.fill(DOCS / "benchmarks.md", report.tables(runs))
    report.plot(runs, DOCS / "benchmarks.svg")


@pytest.mark.parametrize(
    ("arm", "workload", "least"),
    [
        pytest.param(OURS, "touch", 1200, id="touch"),
        pytest.param(OURS, "idle", 800, id="idle"),
        pytest.param(OURS, "memcached", 650, id="memcached"),
        pytest.param(SPILLING, "memcached", 3000, id="spilling"),
    ],
)
def test_density(runs, arm, workload, least):
    growths = headline(arm, workload)
    runs.make(cells_of(growths))
    assert median(growth.density(runs) for growth in growths) >= least


@pytest.mark.parametrize(("workload", "most"), [("touch", 0.45e9), ("memcached", 0.9e9)])
def test_hidden_instructions(runs, workload, most):
    ours = Hidden(OURS, workload)
    runs.make(ours.cells)
    assert 0 < ours.per_gib(runs) <= most


@pytest.mark.parametrize("workload", report.WORKLOADS)
def test_beside_stock_linux(runs, workload):
    ours, *stock = (compared(arm, workload) for arm in [OURS, *STOCK])
    counted = Hidden(STOCK[0], workload)
    runs.make(cells_of([ours, *stock, counted]))
    assert len({runs[cell]["cpu_model"] for cell in cells_of([ours, *stock])}) == 1
    assert min(other.seconds_per_gib(runs) for other in stock) >= 1.5 * ours.seconds_per_gib(runs)


def test_with_each_saving_off(runs):
    arms = [OURS, *WITHOUT_A_SAVING]
    runs.make(cells_of(compared(arm, workload) for arm in arms for workload in report.WORKLOADS))
    # zsmalloc is too close to ztier for runs of this size. test_pools.py tells them apart.
    ours, *rest = (report.density(runs, arm, "memcached") for arm in arms if arm.name != "no-ztier")
    assert ours > max(rest)


def test_with_written_pages_kept(runs):
    cells = [spilled(SPILLING), spilled(KEEPING)]
    runs.make(cells)
    # A written page is not held, freed or not, so the peaks differ by less than their noise.
    # kernel/test_zbit.py counts the pages.
    assert all(runs[cell]["spilled_bytes"] > 0 for cell in cells)


def test_with_each_shortcut_off(runs):
    arms = [OURS, *WITHOUT_A_SHORTCUT]
    runs.make(cells_of(Hidden(arm, workload) for arm in arms for workload in report.WORKLOADS))
    # Neither workload writes to memory twice, which is what promotion is for.
    ours, *rest = (report.hidden(runs, a, "memcached") for a in arms if a.name != "no-promote")
    assert ours < min(rest)
