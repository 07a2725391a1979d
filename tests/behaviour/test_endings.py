"""Each way that a run can end has its own status and message, and leaves only the result."""

import fcntl
import json
import os
import signal

import pytest

from framework.zerosim import SMALL, finish, wait_until

RESULT_FILES = {"console.log", "platform.log", "result.json", "stderr", "stdout"}
IDLE = ("--", "sh", "-c", "echo up; exec sleep 100000")


def left_only_the_result(zerosim, run):
    assert zerosim.processes() == []
    assert list(zerosim.scratch.iterdir()) == list(zerosim.cwd.iterdir()) == []
    assert {path.name for path in run.out.iterdir()} == RESULT_FILES


@pytest.mark.parametrize(
    ("command", "outcome", "status", "message"),
    [
        (["no-such-program"], "failed", 127, "no-such-program: command not found"),
        (["/etc/passwd"], "failed", 126, "/etc/passwd: not executable"),
        (["sh", "-c", "echo c >/proc/sysrq-trigger"], "panic", 123, "panicked: sysrq triggered"),
        (["tail", "/dev/zero"], "oom", 123, "ran out of its own memory"),
    ],
    ids=["missing", "not-executable", "panic", "oom"],
)
def test_failure(zerosim, command, outcome, status, message):
    run = zerosim.run(*SMALL, "--quiet", "--", *command).ended(outcome, status)
    assert message in run.result["message"]
    assert run.stderr == f"0sim: {run.result['message']}\n"
    assert "Linux version" in run.console
    left_only_the_result(zerosim, run)


def test_timeout(zerosim):
    run = zerosim.run(*SMALL, "--timeout", "60s", *IDLE).ended("timeout", 124)
    assert "timed out after 1m" in run.stderr
    assert "Linux version" in run.console
    left_only_the_result(zerosim, run)


def test_ctrl_c_while_the_platform_boots(zerosim):
    with zerosim.start(*SMALL, *IDLE) as (process, out):
        wait_until(lambda: len(zerosim.processes()) == 2)
        os.killpg(process.pid, signal.SIGINT)
        run = finish(process, out).ended("interrupted", 130)
    left_only_the_result(zerosim, run)


def test_ctrl_c_while_nobody_reads_the_output(zerosim):
    with zerosim.start(*SMALL, "--", "yes") as (process, out):
        room = fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
        kept = out / "stdout"
        wait_until(lambda: kept.exists() and kept.stat().st_size > room)
        assert json.loads((out / "result.json").read_text())["outcome"] == "running"
        os.killpg(process.pid, signal.SIGINT)
        process.wait()
        run = finish(process, out).ended("interrupted", 130)
    assert "interrupted by SIGINT" in run.stderr
    assert "Linux version" in run.console
    left_only_the_result(zerosim, run)


def test_a_closed_pipe_ends_the_run(zerosim):
    reader, writer = os.pipe()
    os.close(reader)
    with zerosim.start(*SMALL, "--", "yes", stdout=writer) as (process, out):
        os.close(writer)
        run = finish(process, out).ended("interrupted", 130)
    assert "nobody reads the output" in run.stderr


def test_a_platform_that_dies_is_a_simulator_error(zerosim):
    with zerosim.start(*SMALL, *IDLE) as (process, out):
        wait_until(lambda: len(zerosim.processes()) == 2)
        (qemu,) = set(zerosim.processes()) - {process.pid}
        os.kill(qemu, signal.SIGKILL)
        run = finish(process, out).ended("simulator-error", 125)
    assert "the platform died" in run.stderr
    left_only_the_result(zerosim, run)


def test_the_platform_does_not_outlive_a_killed_command(zerosim):
    with zerosim.start(*SMALL, *IDLE) as (process, out):
        wait_until(lambda: len(zerosim.processes()) == 2)
        process.kill()
        wait_until(lambda: not zerosim.processes())
    assert json.loads((out / "result.json").read_text())["outcome"] == "running"
    assert list(zerosim.scratch.iterdir()) == []


def test_a_refusal_by_the_targets_qemu_is_passed_on(zerosim):
    run = zerosim.run(*SMALL, "--cpu-features", "+no-such", *IDLE).ended("simulator-error", 125)
    assert "no-such" in run.result["message"]
