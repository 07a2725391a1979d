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


def test_only_a_growth_of_over_two_percent_is_a_loss():
    assert counts.losses(dict.fromkeys("abc", 1000), {"a": 500, "b": 1020, "c": 1021}) == ["c"]
