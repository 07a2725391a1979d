"""`make bench`: the checkout against another revision. docs/developing.md has the method."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bench import counts
from framework.checkout import BUILD, tuning_params


@pytest.mark.bench
def test_no_count_has_grown(tmp_path_factory):
    base = BUILD / "base"
    sides = [(base, tuning_params(base / "kernel-params")), (BUILD, tuning_params())]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(counts.measure, *s, tmp_path_factory.mktemp("node")) for s in sides]
        before, after = (job.result() for job in jobs)
    print(f"\n{counts.table(before, after)}")
    assert counts.losses(before, after) == []


@pytest.mark.figures
def test_promotion_makes_a_second_fill_cheaper(tmp_path_factory):
    def total(switch):
        tuning = f"{tuning_params()} zbit.promote={switch}"
        with counts.appliance(BUILD, tuning, tmp_path_factory.mktemp("node")) as node:
            return counts.instructions_per_gib(node, f"--clock host {counts.WORKLOADS['refill']}")

    with ThreadPoolExecutor() as pool:
        on, off = pool.map(total, [1, 0])
    print(f"instructions a GiB: {on:,} with promotion, {off:,} without")
    assert on < 0.8 * off


def test_only_a_growth_of_over_two_percent_is_a_loss():
    assert counts.losses(dict.fromkeys("abc", 1000), {"a": 500, "b": 1020, "c": 1021}) == ["c"]
