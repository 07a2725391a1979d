"""What the last release stored or printed, in stored/8e2ddae, still opens or is still printed.

test_sweep_identity.py resumes its sweep. A platform's settings and a calibration are read by the
unit tests beside their readers.
"""

import json
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("stored") / "8e2ddae"
SWEEP = RELEASED / "sweep/results/s"


def assert_has(new, old):
    """A later release may add keys, and nothing else."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_has(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_has(*pair)
    else:
        assert new == pytest.approx(old)


def test_its_results_compare_as_they_did(zerosim):
    printed = json.loads(zerosim.output("compare", "--format=json", SWEEP))
    assert_has(printed, json.loads((RELEASED / "compare.json").read_text()))


def test_its_results_can_be_plotted_and_exported(zerosim):
    for command in ["report", "export"]:
        done = zerosim.call(command, SWEEP, "--out", command)
        assert (done.returncode, done.stderr) == (0, b"")
    assert len(list((zerosim.cwd / "export").glob("*.params"))) == 2


def test_its_queue_entry_is_listed_with_its_runs(zerosim):
    queue = Path(zerosim.env["XDG_STATE_HOME"]) / "0sim/queue"
    queue.mkdir(parents=True)
    entry = json.loads((RELEASED / "queue-entry.json").read_text())
    (queue / "7.ended").write_text(json.dumps(entry | {"dir": str(SWEEP)}))
    (sweep,) = json.loads(zerosim.output("queue", "--json"))["sweeps"]
    assert (sweep["id"], sweep["state"], sweep["runs"]["done"]) == (7, "done", 2)
