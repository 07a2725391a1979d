"""`0sim selftest` on embedded platforms. tests/appliance has it on the host engine."""

import pytest

ON_THE_PLATFORM = ["exits", "kernel", "memory", "tsc", "clock", "control", "vcpus"]


@pytest.mark.soak
@pytest.mark.parametrize("engine", ["tcg", "exact"])
def test_it_passes_and_keeps_its_report(zerosim, engine):
    done = zerosim.call("selftest", "--engine", engine, "--platform-memory", "1G", "--out", "out")
    report = done.stdout.decode()
    print(report)
    assert done.returncode == 0
    checks = [line.split()[:2] for line in report.splitlines()[:-1] if not line.startswith(" ")]
    assert checks.pop() == ["skip", "slow"]
    assert checks[-7:] == [["ok", name] for name in ON_THE_PLATFORM]
    assert (zerosim.cwd / "out/report.txt").read_text() == report


def test_it_fails_on_a_platform_that_does_not_start(zerosim):
    zerosim.wrap_qemu('[ "$1" = --version ] || exit 1')
    done = zerosim.call("selftest", "--engine", "tcg")
    lines = [line for line in done.stdout.decode().splitlines() if not line.startswith(" ")]
    slow, verdict = lines[-2:]
    assert (done.returncode, verdict) == (1, "FAILED")
    assert slow.startswith("skip slow      slow memory cannot work: it needs performance counters")
    for name, line in zip(ON_THE_PLATFORM, lines[-9:-2], strict=True):
        assert line.split()[:2] == ["FAIL", name]
        assert "its QEMU exited with status 1" in line


def test_it_runs_nothing_where_doctor_has_something_to_fix(zerosim):
    zerosim.env["ZEROSIM_QEMU"] = "/nonexistent"
    done = zerosim.call("selftest", "--engine", "tcg")
    assert (done.returncode, b"FIX  qemu" in done.stdout) == (2, True)
    assert not list(zerosim.cwd.iterdir())
