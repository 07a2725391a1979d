"""A command runs in a target as it would on the user's machine."""

import fcntl
import json
import os
import pty
import random
import select
import struct
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

import pytest

from framework.zerosim import GIB, MIB, SMALL, Zerosim, finish, wait_until

INPUT = random.Random(1).randbytes(MIB)
ARGUMENTS = [b"a b", b"c,d", b"'\"", b"new\nline", "é".encode(), b"\xff", b"", b"--help"]

# One boot serves several tests. Each reads what its own line left in the result directory.
SCRIPT = r"""
cat
echo complaint >&2
printf '%s\0' "$@" >"$ZEROSIM_OUT/arguments"
printf '%s\0' "$PWD" "$GREETING" "$(uname -r)" >"$ZEROSIM_OUT/context"
./linked >"$ZEROSIM_OUT/linked"
./script.py >"$ZEROSIM_OUT/python"
echo changed >kept && echo new >/usr/zerosim-test
cat kept /usr/zerosim-test >"$ZEROSIM_OUT/overlay"
PATH=${PATH##*:} bash -c 'free -b | head -n 1; ps -o comm= 1; memcached -V' >"$ZEROSIM_OUT/userland"
cat /sys/devices/system/clocksource/clocksource0/current_clocksource >"$ZEROSIM_OUT/clocksource"
cksum <script.py >"$ZEROSIM_OUT/cksum"
cat /proc/sys/kernel/tainted >"$ZEROSIM_OUT/tainted"
cat /proc/cpuinfo >"$ZEROSIM_OUT/cpuinfo"
/lib64/ld-linux-x86-64.so.2 --help >"$ZEROSIM_OUT/loader"
cat /proc/sys/kernel/panic_print >"$ZEROSIM_OUT/panic_print"
echo '<6>said later' >/dev/kmsg
sleep 1000 &
exit 7
"""


@pytest.fixture(scope="module")
def session(program, tmp_path_factory):
    zerosim = Zerosim(program, tmp_path_factory.mktemp("a b,é"))
    zerosim.env["GREETING"] = "hello, target"
    (zerosim.cwd / "kept").write_text("original\n")

    (zerosim.cwd / "script.py").write_text(
        f"#!{os.path.realpath(sys.executable)}\nimport json, os\n"
        'print(json.dumps(os.sysconf("SC_PHYS_PAGES") * 4096))\n'
    )
    (zerosim.cwd / "script.py").chmod(0o755)
    (zerosim.cwd / "own.c").write_text("int answer(void) { return 42; }")
    (zerosim.cwd / "main.c").write_text(
        "#include <math.h>\n#include <stdio.h>\nint answer(void);\n"
        'int main(void) { printf("%.3f", sqrt(answer())); }'
    )
    build = (
        "cc -shared -o libown.so own.c && cc -o linked main.c -L. -lown -lm '-Wl,-rpath,$ORIGIN'"
    )
    subprocess.run(build, shell=True, cwd=zerosim.cwd, check=True)

    command = ["sh", "-c", SCRIPT, "sh", *ARGUMENTS]
    return zerosim, zerosim.run(*SMALL, "--name", "first", "--", *command, stdin=INPUT)


@pytest.fixture
def run(session):
    return session[1]


def test_status_and_streams_pass_through_and_are_kept(run):
    run.ended("failed", 7)
    assert run.stdout == (run.out / "stdout").read_bytes() == INPUT
    assert (run.out / "stderr").read_text() == "complaint\n"
    assert [line for line in run.stderr.splitlines() if "0sim: " not in line][0] == "complaint"


def test_progress_and_summary_go_to_stderr(run):
    for text in ["starting the platform", "booting a 512M target", "in the target", "result  "]:
        assert text in run.stderr


def test_arguments_directory_and_environment_arrive_unchanged(session):
    zerosim, run = session
    assert (run.out / "arguments").read_bytes().split(b"\0")[:-1] == ARGUMENTS
    context = (run.out / "context").read_text().split("\0")[:-1]
    assert context == [str(zerosim.cwd), "hello, target", run.result["target"]["kernel"]]


def test_a_dynamically_linked_program_runs(run):
    assert (run.out / "linked").read_text() == "6.481"


def test_a_python_script_runs(run):
    assert 400 * MIB < json.loads((run.out / "python").read_text()) <= 512 * MIB


def test_the_cpu_offers_nothing_that_it_cannot_do(session):
    """cksum takes CPUID's word for AVX, and the kernel warns if XSAVE does not add up."""
    zerosim, run = session
    here = subprocess.check_output("cksum <script.py", shell=True, cwd=zerosim.cwd)
    assert (run.out / "cksum").read_bytes() == here
    assert int((run.out / "tainted").read_text()) == 0


def test_the_kernel_and_programs_have_cmpxchg16b_and_avx2(run):
    assert {"cx16", "xsave", "avx2"} <= set((run.out / "cpuinfo").read_text().split())
    assert "x86-64-v3 (supported, searched)" in (run.out / "loader").read_text()


def test_a_quiet_boot_still_leaves_its_whole_log_and_an_ordinary_console(run):
    for text in ["Linux version", "Kernel command line", "Run /init", "said later"]:
        assert run.console.count(text) == 1, text
    assert (run.out / "panic_print").read_text() == "0\n"


def test_writes_are_seen_in_the_target_and_thrown_away(session):
    zerosim, run = session
    assert (run.out / "overlay").read_text() == "changed\nnew\n"
    assert (zerosim.cwd / "kept").read_text() == "original\n"
    assert not Path("/usr/zerosim-test").exists()


def test_the_guest_has_a_userland_of_its_own(run):
    free, init, memcached = (run.out / "userland").read_text().splitlines()
    assert (free.split()[0], init, memcached.split()[0]) == ("total", "init", "memcached")


def test_the_target_keeps_time_with_its_tsc(run):
    assert (run.out / "clocksource").read_text() == "tsc\n"


def test_the_result_describes_the_run(run):
    result = run.result
    target, platform, time, memory = (result[k] for k in ["target", "platform", "time", "memory"])
    assert (result["format"], result["name"]) == (1, "first")
    assert (target["memory_bytes"], target["cpus"]) == (512 * MIB, 1)
    assert (platform["memory_bytes"], platform["disk_bytes"]) == (GIB, 16 * GIB)
    assert platform["kernel"].endswith("-0sim")
    assert f"Linux version {target['kernel']}" in run.console
    assert 0 < time["target_s"] < time["target_s"] + time["hidden_s"] < time["wall_s"]
    assert time["peak_skew_s"] == 0
    assert 0 < memory["touched_bytes"] < 512 * MIB
    assert 0 < memory["platform_peak_bytes"] < GIB
    assert not [warning for warning in result["warnings"] if "memory map" in warning]


def test_nothing_is_left_but_the_result(session):
    zerosim, _ = session
    assert zerosim.processes() == []
    assert list(zerosim.scratch.iterdir()) == []


def test_without_a_command_there_is_a_shell_on_a_terminal(zerosim):
    terminal, user = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 117, 0, 0))
    modes, screen = termios.tcgetattr(user), bytearray()

    def shown(text):
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 4096))
        assert text in screen or process.poll() is None, screen
        return text in screen

    def take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    streams = {"stdin": user, "stdout": user, "stderr": user, "preexec_fn": take_terminal}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cwd:
        # The target's own /dev/shm must not hide it.
        zerosim.env["HOME"] = cwd
        zerosim.cwd = Path(cwd)
        Path(cwd, ".bashrc").write_text("PS1='ready> '")
        with zerosim.start(*SMALL, *zerosim.quick, **streams) as (process, out):
            wait_until(lambda: shown(b"ready> "))
            os.write(terminal, b"sh -c 'stty size; exec sleep 10000'\r")
            wait_until(lambda: shown(b"31 117"))
            screen.clear()
            os.write(terminal, b"\x03")
            wait_until(lambda: shown(b"ready> "))
            os.write(terminal, b"exit 3\r")
            finish(process, out).ended("failed", 3)
    assert termios.tcgetattr(user) == modes
