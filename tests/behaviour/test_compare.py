"""`0sim compare`, on results with chosen figures."""

import csv
import json
import os
import random
import shutil

import pytest
from scipy import stats

from framework.results import write_repeats, write_result
from framework.zerosim import GIB

FAST, SLOW = [100, 101, 102, 103, 104], [150, 151, 152, 153, 154]


def rows(zerosim, *args):
    (comparison,) = json.loads(zerosim.output("compare", "--format=json", *args))["comparisons"]
    return comparison["rows"]


def sides(zerosim, a, b, names="ab"):
    return [
        write_repeats(zerosim.cwd / n, values).name for n, values in zip(names, [a, b], strict=True)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_the_statistics_agree_with_scipy(zerosim, seed):
    chance = random.Random(seed)
    digits = 0 if seed % 3 == 0 else 9
    sizes = [6, 8] if seed < 4 else [6, 8, 9, 30]
    a, b = (
        [round(chance.gauss(mean, 3), digits) for _ in range(chance.choice(sizes))]
        for mean in [100, 103]
    )
    (row,) = rows(zerosim, "--alpha=0.05", *sides(zerosim, a, b))
    # With ties, SciPy is exact only by trying every order, and of many it tries a sample.
    is_dealt = min(len(a), len(b)) <= 8 and not digits
    method = stats.PermutationMethod(n_resamples=50_000, rng=1) if is_dealt else "auto"
    slack = 0.005 if is_dealt and len(a) + len(b) > 17 else 1e-10
    assert row["p"] == pytest.approx(stats.mannwhitneyu(a, b, method=method).pvalue, abs=slack)
    for side, values in [("a", a), ("b", b)]:
        interval = stats.quantile_test(values).confidence_interval(0.95)
        expected = (stats.quantile(values, 0.5), *interval)
        assert [row[side][key] for key in ["median", "low", "high"]] == pytest.approx(expected)

    # The interval of the shift ends just where the test begins to reject.
    def rejects(shift):
        return stats.mannwhitneyu(a, [value - shift for value in b]).pvalue <= 0.05

    if digits:
        ends = [row[end] + step for end in ["shift_low", "shift_high"] for step in [-1e-7, 1e-7]]
        assert [rejects(shift) for shift in ends] == [True, False, False, True]


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (FAST, SLOW, "102ns ±2.0%    152ns ±1.3%  +49.0% ±3.9% p=0.008"),
        (FAST, [99, 101.5, 102.5, 103.5, 105], "no detectable difference"),
        (FAST, FAST, "no detectable difference"),
        (FAST[:4], SLOW[:4], "too few runs"),
    ],
    ids=["different", "overlapping", "same", "few"],
)
def test_the_table_says_only_what_the_runs_show(zerosim, a, b, words):
    assert words in zerosim.output("compare", *sides(zerosim, a, b))


def test_runs_with_no_metric_are_compared_with_their_boots_and_that_is_said(zerosim):
    for side in "ab":
        write_result(zerosim.cwd / side)
    assert b"time.target_s includes the boot" in zerosim.call("compare", "a", "b").stderr
    assert zerosim.call("compare", "a", "b", "--metric=time.target_s").stderr == b""


def test_the_table_keeps_to_72_columns(zerosim):
    for side, values in [("a" * 200, FAST), ("b", SLOW)]:
        for value in values:
            metrics = {
                "x" * 64: value**60.0,
                "latency_ns_p99_999": -(value**3),
                "tiny": 1 / value**9,
            }
            write_result(zerosim.cwd / side / str(value), metrics)
    lines = zerosim.output("compare", "a" * 200, "b").splitlines()
    assert max(map(len, lines)) <= 72
    assert sum(line.endswith("p=0.008") for line in lines) == 3


def test_one_folder_is_split_by_what_differs_in_it(zerosim):
    write_repeats(zerosim.cwd / "all/1", FAST, kernel="6.1")
    write_repeats(zerosim.cwd / "all/2", SLOW, kernel="6.12")
    assert "A: kernel=6.1 (5 runs)\nB: kernel=6.12 (5 runs)" in zerosim.output("compare", "all")
    assert "did you mean kernel?" in zerosim.refusal("compare", "all", "--by", "kernels")
    assert "did you mean boot_ns?" in zerosim.refusal("compare", "all", "--metric", "boot")


def described(command="./a", program="11", **options):
    """The fields that say what a run was."""
    return {
        "platform": {"engine": "exact"},
        "clock": {"verdict": "sound"},
        "spec": {"command": [command], "thp": None, "out": str(random.random())} | options,
        "digests": {"kernel": "00", "program": program, "inputs": {}},
    }


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "json"])
def test_every_format_says_what_ran_and_all_that_differs(zerosim, form):
    write_repeats(zerosim.cwd / "a", FAST, **described())
    write_repeats(zerosim.cwd / "b", SLOW, memory=2 * GIB, **described(program="22", thp="never"))
    text = zerosim.output("compare", "a", "b", "--format", form)
    for word in ["exact", "instruction counts", "6.12", "./a", "sound", "2G", "never", "program-"]:
        assert word in text
    assert "cpus" not in text


@pytest.mark.parametrize(
    ("other", "names"),
    [
        (described("./b"), ["command=./a", "command=./b"]),
        (described(thp="never"), ["thp=not set", "thp=never"]),
        (described(program="22"), ["program=11", "program=22"]),
        (described() | {"digests": {"kernel": "99", "program": "11"}}, ["kernel=00", "kernel=99"]),
    ],
    ids=["command", "option", "program", "kernel"],
)
def test_unlike_runs_are_never_pooled(zerosim, other, names):
    write_repeats(zerosim.cwd / "all/1", FAST, **described())
    write_repeats(zerosim.cwd / "all/2", SLOW, **other)
    assert "A: {} (5 runs)\nB: {} (5 runs)".format(*names) in zerosim.output("compare", "all")
    write_repeats(zerosim.cwd / "alone", FAST, **described())
    done = zerosim.call("compare", "all", "alone")
    assert (b"10 runs" in done.stdout, b"only one side has such" in done.stderr) == (False, True)


def test_a_result_counts_once_however_it_is_reached(zerosim):
    a, _ = (zerosim.cwd / name for name in sides(zerosim, FAST, SLOW))
    write_result(a / "5", {"boot_ns": 1}, provenance={"target_qemu": "qemu", "started": "now"})
    shutil.copytree(a / "5", a / "copy")
    (a / "latest").symlink_to("4")
    (a / "loop").symlink_to(".")
    assert "A: a (6 runs)" in zerosim.output("compare", "a", "b")
    assert "A: a (5 runs)\nB: a/latest (1 run)" in zerosim.output("compare", "a", "a/latest")


@pytest.mark.parametrize("first", ["ok", "panic", "not run"])
def test_the_first_arm_is_the_baseline_or_the_table_says_why_not(zerosim, first):
    cells = []
    for arm, outcome in [("z", first), ("a", "ok"), ("m", "ok")]:
        cells.append({"name": arm, "labels": [["arm", arm]], "repeat": 1, "task": 0, "args": []})
        if outcome != "not run":
            write_result(zerosim.cwd / "s" / arm, {"n": 1}, outcome=outcome)
    plan = {"format": 1, "file": "/s.toml", "round": 1, "retries": 0, "cells": cells}
    (zerosim.cwd / "s/sweep.json").write_text(json.dumps(plan))
    table = zerosim.output("compare", "s")
    assert table.startswith("A: arm=z" if first == "ok" else "A: arm=a")
    assert ("arm=z has no ok run here, so arm=a is the baseline" in table) == (first != "ok")


def test_names_stay_text(zerosim):
    names = sides(zerosim, FAST, SLOW, ['=cmd|"x",y', "<b>*z*"])
    (row,) = csv.DictReader(zerosim.output("compare", "--format=csv", *names).splitlines())
    assert (row["a"], row["b"], row["b_median"]) == ("'" + names[0], names[1], "152.0")
    assert r"B: \<b\>\*z\*" in zerosim.output("compare", "--format=markdown", *names)


def test_what_is_damaged_or_has_failed_is_named_and_left_out(zerosim):
    names, folder = sides(zerosim, FAST, SLOW), zerosim.cwd / "a"
    write_result(folder / "panicked", {"boot_ns": 999}, outcome="panic")
    write_result(folder / "future", {"boot_ns": 999}, format=2)
    for name, text in [("cut", '{"format": 1, "outc'), ("list", "[]")]:
        (write_result(folder / name) / "result.json").write_text(text)
    (write_result(folder / "fifo") / "result.json").unlink()
    os.mkfifo(folder / "fifo/result.json")
    done = zerosim.call("compare", *names)
    assert (done.returncode, b"A: a (5 runs)" in done.stdout) == (0, True)
    left_out = {line.split()[3] for line in done.stderr.decode().splitlines()}
    assert left_out == {"panicked:", "future:", "cut:", "list:", "fifo:"}


def test_a_side_with_two_programs_is_compared_in_the_one_that_both_have(zerosim):
    for folder, values, program in [("a", FAST, "1"), ("b/old", SLOW, "1"), ("b/new", FAST, "2")]:
        write_repeats(zerosim.cwd / folder, values, digests={"kernel": "0", "program": program})
    (row,) = rows(zerosim, "a", "b")
    assert (row["a"]["median"], row["b"]["median"], row["b"]["runs"]) == (102, 152, 5)


def test_runs_that_differ_in_two_ways_at_once_are_refused_with_both(zerosim):
    write_repeats(zerosim.cwd / "all/a", FAST)
    write_repeats(zerosim.cwd / "all/b", SLOW, kernel="6.13", memory=2 * GIB)
    assert "differ in kernel alone, of kernel, memory" in zerosim.refusal("compare", "all")
