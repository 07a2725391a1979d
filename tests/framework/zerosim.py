"""Drives the 0sim command as a user would, and reads what it leaves."""

import contextlib
import csv
import json
import os
import shlex
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from framework.checkout import QEMU

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40
SMALL = ("--memory", "512M", "--platform-memory", "1G")
# Each character on the console is an exit, and a whole log doubles the time of a boot.
TERSE = ("--append", "loglevel=6")
# With no platform. Calibrating the APIC timer would take an emulator most of the boot.
ALONE = ("--ground-truth", "--append", "quiet nolapic_timer")
# Only against hangs: no test should come near it.
PATIENCE = 1200


@dataclass
class Run:
    status: int
    stdout: bytes
    stderr: str
    out: Path

    @property
    def result(self):
        return json.loads((self.out / "result.json").read_text())

    @property
    def console(self):
        return (self.out / "console.log").read_text(errors="replace")

    @property
    def metrics(self):
        """A workload's summary."""
        return dict(self._metrics())

    def series(self, name):
        """One metric, from each of several workloads."""
        return [value for found, value in self._metrics() if found == name]

    def _metrics(self):
        lines = (line.split(": ") for line in self.stdout.decode().splitlines())
        return [(name, int(value)) for name, value in lines]

    def samples(self, name):
        with (self.out / f"{name}.csv").open() as file:
            return [{key: int(text) for key, text in row.items()} for row in csv.DictReader(file)]

    def ended(self, outcome, status):
        """Check how the run ended, and that the platform's kernel had no complaint."""
        assert self.status == status, self.stderr
        assert (self.result["outcome"], self.result["exit_code"]) == (outcome, status)
        assert not [text for text in self.result["warnings"] if "platform's kernel" in text]
        return self

    def ok(self):
        return self.ended("ok", 0)


class Zerosim:
    """Runs in `cwd`, with a scratch folder and a mark by which to find its processes."""

    def __init__(self, program, folder):
        self.program = program
        self.cwd, self.scratch = folder / "cwd", folder / "scratch"
        self.cwd.mkdir()
        self.scratch.mkdir()
        self.mark = uuid.uuid4().hex
        self.env = {**os.environ, "TMPDIR": str(self.scratch), "ZEROSIM_TEST_MARK": self.mark}
        self.env["XDG_STATE_HOME"] = str(folder / "state, é")
        self.runs = 0
        self.wrapper = []
        # The platform's kernel boots ten times faster than the stock one, under emulation.
        self.quick_kernel = (program.parent / "../lib/0sim/platform/bzImage").resolve()
        self.quick = ("--kernel", self.quick_kernel, *TERSE)
        # With no platform either, a run takes seconds.
        self.quickest = ("-m", "256M", *self.quick[:2], *ALONE)

    def call(self, *args, stdin=b"", timeout=PATIENCE):
        return subprocess.run(
            [*self.wrapper, self.program, *args],
            input=stdin,
            capture_output=True,
            cwd=self.cwd,
            env=self.env,
            timeout=timeout,
            check=False,
        )

    def output(self, *args, **options):
        done = self.call(*args, **options)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode()

    def refusal(self, *args):
        done = self.call(*args)
        assert (done.returncode, done.stdout) == (2, b""), done.stderr
        return done.stderr.decode()

    def popen(self, *args, **options):
        """Start a command as a shell starts a job."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return subprocess.Popen(
            [*self.wrapper, self.program, *args],
            cwd=self.cwd,
            env=self.env,
            start_new_session=True,
            **{**streams, **options},
        )

    def wrap_qemu(self, script):
        """From now on, this bash script runs before QEMU does. It may change QEMU's arguments."""
        wrapper = self.scratch.parent / "qemu"
        wrapper.write_text(f'#!/bin/bash\n{script}\nexec {shlex.quote(str(QEMU))} "$@"\n')
        wrapper.chmod(0o755)
        self.env["ZEROSIM_QEMU"] = str(wrapper)
        return wrapper

    def status(self):
        return json.loads(self.output("status", "--json"))

    def platform(self):
        """The only lasting one."""
        (platform,) = self.status()["platforms"]
        return platform

    def detach(self, name, *args):
        out = self.next_out()
        assert self.output("run", "--detach", "--name", name, "--out", out, *args) == f"{name}\n"
        return Detached(self, name, out)

    def next_out(self):
        self.runs += 1
        # Each character here means something to QEMU or to a shell.
        return self.scratch.parent / f"result {self.runs}, \"é\" = 'x'\n"

    def run(self, *args, **options):
        out = self.next_out()
        done = self.call("run", "--out", out, *args, **options)
        return Run(done.returncode, done.stdout, done.stderr.decode(errors="replace"), out)

    @contextlib.contextmanager
    def start(self, *args, **options):
        """Start a run. Yields the process and its result directory."""
        out = self.next_out()
        with self.popen("run", "--out", out, *args, **options) as process:
            try:
                yield process, out
            finally:
                process.kill()

    def wait_for_qemu(self):
        """The id of the only one that runs a machine. Another may first tell its version."""

        def found():
            with contextlib.suppress(OSError):
                lines = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in self.processes()}
                return [pid for pid, line in lines.items() if b"\0-nodefaults\0" in line]

        (pid,) = wait_until(found)
        return pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """A test that fails must not leave a platform behind."""
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def processes(self):
        """The ids of all that these runs started, and that still lives."""
        found = []
        # A queued sweep keeps only the second.
        marks = [self.mark.encode(), b"TMPDIR=" + bytes(self.scratch) + b"\0"]
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if any(mark in environ.read_bytes() for mark in marks):
                    found.append(int(environ.parent.name))
        return found


@dataclass
class Detached:
    zerosim: Zerosim
    name: str
    out: Path

    @property
    def status(self):
        (found,) = (t for t in self.zerosim.status()["targets"] if t["name"] == self.name)
        return found

    @property
    def result(self):
        return json.loads((self.out / "result.json").read_text())

    def shell(self, script):
        return self.zerosim.output("exec", self.name, "bash", "-ec", script)

    def wait_for(self, activity):
        def reached():
            status = self.status
            assert status["pid"], self.result["message"]
            return status["activity"] == activity and status

        return wait_until(reached, interval=1)

    def wait_for_end(self):
        wait_until(lambda: self.result["outcome"] != "running")
        wait_until(lambda: not self.status["pid"])
        stdout, stderr = ((self.out / name).read_bytes() for name in ["stdout", "stderr"])
        said = f"{self.result['message']}\n{stderr.decode(errors='replace')}"
        return Run(self.result["exit_code"], stdout, said, self.out)


def finish(process, out):
    """Wait for a run from Zerosim.start()."""
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return Run(process.returncode, stdout, (stderr or b"").decode(errors="replace"), out)


def wait_until(condition, interval=0.1, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(interval)
    return value
