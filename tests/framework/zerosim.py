"""Drives the 0sim command as a user would, and reads what it leaves."""

import contextlib
import csv
import json
import os
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40
SMALL = ("--memory", "512M", "--platform-memory", "1G")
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
        self.runs = 0

    def call(self, *args, stdin=b"", timeout=PATIENCE):
        return subprocess.run(
            [self.program, *args],
            input=stdin,
            capture_output=True,
            cwd=self.cwd,
            env=self.env,
            timeout=timeout,
            check=False,
        )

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
        """Start a run as a shell starts a job. Yields the process and its result directory."""
        out = self.next_out()
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        with subprocess.Popen(
            [self.program, "run", "--out", out, *args],
            cwd=self.cwd,
            env=self.env,
            start_new_session=True,
            **{**streams, **options},
        ) as process:
            try:
                yield process, out
            finally:
                process.kill()

    def processes(self):
        """The ids of all that these runs started, and that still lives."""
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
        return found


def finish(process, out):
    """Wait for a run from Zerosim.start()."""
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return Run(process.returncode, stdout, (stderr or b"").decode(errors="replace"), out)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
