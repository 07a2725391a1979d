"""`-v` and `ZEROSIM_LOG`."""

import pytest


@pytest.mark.parametrize(
    ("options", "variable", "is_logged"),
    [
        ([], "", False),
        (["-v"], "", True),
        ([], "zerosim_runner::preflight=debug", True),
        (["-v"], "zerosim_platform=debug", False),
    ],
)
def test_steps_are_logged_only_when_asked_for(zerosim, options, variable, is_logged):
    zerosim.env |= {"ZEROSIM_LOG": variable, "PASSWORD": "hunter2"}
    done = zerosim.call("run", *options, "--dry-run", "ls", "-v")
    assert (done.returncode, b"checked the run" in done.stderr) == (0, is_logged)
    assert b"hunter2" not in done.stderr


def test_a_bad_filter_is_refused(zerosim):
    zerosim.env["ZEROSIM_LOG"] = "zerosim_sys=loud"
    assert "ZEROSIM_LOG: " in zerosim.refusal("status")
