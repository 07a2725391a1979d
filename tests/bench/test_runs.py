"""The benchmarks' own faults, which would otherwise show only after hours."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from bench.arms import ARMS, OURS, SPILLING, Cell
from bench.figures import COMPARED_GIB, DISK, RAM, TIMED_GIB, headline
from bench.runs import COLUMNS, KEY, Runs
from framework.checkout import ROOT
from framework.zerosim import MIB

GUARDS_RESERVE = 0.15


@pytest.mark.parametrize("name", [name for name, arm in ARMS.items() if not arm.has_zbit])
@pytest.mark.parametrize("gib", [*COMPARED_GIB, *TIMED_GIB])
def test_a_full_target_without_zbit_stays_clear_of_the_guard(name, gib):
    assert gib * 1024 < Cell(ARMS[name], "touch", gib).swap_mib * (1 - GUARDS_RESERVE)


@pytest.mark.parametrize(
    ("large", "is_figure"), [([34, 36, 38], True), ([24, 36, 38], False)], ids=["clear", "noisy"]
)
def test_a_density_counts_disk_and_needs_a_growth_above_its_noise(large, is_figure):
    growth = headline(SPILLING, "touch")
    sizes = zip(growth.cells, [19, 20, 21, *large], strict=True)
    runs = {cell: {RAM: mib * MIB / 4, DISK: mib * MIB * 3 / 4} for cell, mib in sizes}
    assert (growth.density(runs)[0], growth.is_above_noise(runs)) == (48 * 1024 / 16, is_figure)


def test_a_table_uses_the_repeats_that_both_sizes_have():
    growth, runs = headline(OURS, "touch"), SimpleNamespace()
    made = growth.cells[:-1]
    runs.has = lambda cells: set(cells) <= set(made)
    assert growth.so_far(runs).repeats == 2
    del made[0]
    assert growth.so_far(runs).repeats == 0


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="git lists the source of a run")
def test_rows_are_kept_and_resumed_only_with_the_same_source_and_options(tmp_path, monkeypatch):
    def resumed():
        return Runs(tmp_path / "runs.csv", None, None, None, resume=True)

    runs, cells = resumed(), [Cell(OURS, "touch", 4), Cell(SPILLING, "touch", 4)]
    for cell in cells:
        named = dict(zip(KEY, cell.key, strict=True), source=runs.source_of(cell))
        runs.rows[cell.key] = dict.fromkeys(COLUMNS, 0) | named
    runs.save()
    assert resumed().current == {cell.key for cell in cells}

    monkeypatch.setitem(ARMS, SPILLING.name, replace(SPILLING, params="zswap.enabled=0"))
    assert resumed().current == {cells[0].key}
    monkeypatch.setattr("bench.runs.source_digest", lambda: "another")
    assert not resumed().current
    resumed().save()
    assert resumed().has(cells)
