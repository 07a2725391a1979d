"""`make bench`: wall times of a small target. They depend on the machine, and are only printed."""

import tempfile
from pathlib import Path

import pytest

from bench import speed
from framework.checkout import BUILD


@pytest.mark.bench
def test_each_runner_gets_through_every_step():
    runners = {
        "base": speed.zerosim(BUILD / "base"),
        "checkout": speed.zerosim(BUILD),
        "ground truth": speed.zerosim(BUILD, "--ground-truth", "--append", "nolapic_timer"),
        "virtme-ng": speed.virtme,
    }
    # virtme-ng hides the machine's /tmp.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        columns = {name: speed.measure(runner, Path(folder)) for name, runner in runners.items()}
    print(f"\n{speed.table(columns)}")
    assert all(len(figures) == len(speed.ROWS) for figures in columns.values())
