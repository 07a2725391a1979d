"""Each way that a run can end has its own status and message, and leaves only the result."""

import fcntl
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from framework.zerosim import SMALL, TERSE, finish, wait_until

RESULT_FILES = {"console.log", "kernel.config", "platform.log", "result.json", "stderr", "stdout"}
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
        (["tail", "/dev/zero"], "oom", 123, "ran out of its own memory"),
    ],
    ids=["missing", "not-executable", "oom"],
)
def test_failure(zerosim, command, outcome, status, message):
    run = zerosim.run(*SMALL, *zerosim.quick, "--quiet", "--", *command).ended(outcome, status)
    assert message in run.result["message"]
    assert run.stderr == f"0sim: {run.result['message']}\n"
    assert "Linux version" in run.console
    left_only_the_result(zerosim, run)


def test_a_panic_has_its_trace_in_the_summary(zerosim):
    crash = ("sh", "-c", "echo c >/proc/sysrq-trigger")
    run = zerosim.run(*SMALL, *TERSE, "--", *crash).ended("panic", 123)
    assert "panicked: sysrq triggered" in run.result["message"]
    for text in ["Kernel panic", "sysrq_handle_crash+", "write_sysrq_trigger+"]:
        assert text in run.result["trace"]
        assert re.search(f"^0sim: trace +{re.escape(text)}", run.stderr, re.MULTILINE)
    left_only_the_result(zerosim, run)


@pytest.mark.parametrize(
    ("garbage", "message"),
    [
        (b"\xff\xff\xff\xff", "over the limit"),
        (b"\x10\0\0\0../../../escaped", "sent garbage"),
    ],
    ids=["length", "body"],
)
def test_garbage_on_the_agents_channel_ends_the_run(zerosim, tmp_path, garbage, message):
    program = tmp_path / "to-agent-port"
    subprocess.run(["cc", "-o", program, Path(__file__).with_name("to_agent_port.c")], check=True)
    before = set(tmp_path.iterdir())
    run = zerosim.run(*SMALL, *zerosim.quick, "--", program, stdin=garbage)
    assert message in run.ended("simulator-error", 125).result["message"]
    assert set(tmp_path.iterdir()) - before == {run.out, tmp_path / "state, é"}
    left_only_the_result(zerosim, run)


def test_timeout(zerosim):
    run = zerosim.run(*SMALL, *zerosim.quick, "--timeout", "40s", *IDLE).ended("timeout", 124)
    assert "timed out after 40s" in run.stderr
    # On a slow machine, the target may still be booting.
    assert ("do_idle" if run.stdout else "vCPU 0") in (run.out / "stacks.txt").read_text()
    (run.out / "stacks.txt").unlink()
    assert "Linux version" in run.console
    left_only_the_result(zerosim, run)


def test_ctrl_c_while_the_platform_boots(zerosim):
    with zerosim.start(*SMALL, *zerosim.quick, *IDLE) as (process, out):
        zerosim.wait_for_qemu()
        os.killpg(process.pid, signal.SIGINT)
        run = finish(process, out).ended("interrupted", 130)
    left_only_the_result(zerosim, run)


def test_ctrl_c_while_nobody_reads_the_output(zerosim):
    with zerosim.start(*SMALL, *zerosim.quick, "--", "yes") as (process, out):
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
    with zerosim.start(*SMALL, *zerosim.quick, "--", "yes", stdout=writer) as (process, out):
        os.close(writer)
        run = finish(process, out).ended("interrupted", 130)
    assert "nobody reads the output" in run.stderr


def test_a_platform_that_dies_is_a_simulator_error(zerosim):
    with zerosim.start(*SMALL, *zerosim.quick, *IDLE) as (process, out):
        os.kill(zerosim.wait_for_qemu(), signal.SIGKILL)
        run = finish(process, out).ended("simulator-error", 125)
    assert "the platform died: its QEMU was killed by SIGKILL" in run.stderr
    left_only_the_result(zerosim, run)


def test_a_killed_command_takes_its_platform_along_and_its_result_says_so(zerosim):
    with zerosim.start(*SMALL, "--scratch-disk", "1G", *IDLE) as (process, out):
        zerosim.wait_for_qemu()
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: not zerosim.processes())
        run = finish(process, out)
    assert (run.result["outcome"], run.result["exit_code"]) == ("interrupted", 130)
    assert "0sim was killed" in run.result["message"]
    left_only_the_result(zerosim, run)


def test_a_refusal_by_the_targets_qemu_is_passed_on(zerosim):
    run = zerosim.run(*SMALL, *zerosim.quick, "--cpu-features", "+no-such", *IDLE).ended(
        "simulator-error", 125
    )
    assert "no-such" in run.result["message"]
