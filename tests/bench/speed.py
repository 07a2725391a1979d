"""How long a small target takes on the wall, beside virtme-ng. docs/files.md has the method."""

import math
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from framework.checkout import BUILD, QEMU
from framework.zerosim import MIB

READ, WRITTEN = 24, 32
# Each step ends with a line that is not empty, and is timed by the arrival of that line.
SCRIPT = f"""
set -e
echo booted
/usr/bin/python3 -c 'import json'
echo python
cat "$0/random" >/dev/null
echo random
cat "$0/program" >/dev/null
echo program
head -c {WRITTEN}M /dev/zero; echo; echo written
"""
# On a machine without udev, virtme-ng does not find the port for its own output.
FIND_PORT = """
name=$(grep -lx virtme.stdout /sys/class/virtio-ports/*/name)
[ -d /dev/virtio-ports ] || exec >/dev/$(basename "${name%/name}")
"""
ROWS = {
    "booted": ("to the command's start, s", lambda seconds: seconds),
    "python": ("python3 -c 'import json', s", lambda seconds: seconds),
    "random": ("reading random bytes, MiB/s", lambda seconds: READ / seconds),
    "program": ("reading a program, MiB/s", lambda seconds: READ / seconds),
    "written": ("output, MiB/s", lambda seconds: WRITTEN / seconds),
}


def zerosim(build, *options):
    return lambda command: [build / "bin/0sim", "run", "-q", "-m", "512M", *options, "--", *command]


def virtme(command):
    guest = BUILD / "lib/0sim/guest"
    return [
        *(Path(sys.executable).with_name("virtme-run"), "--kimg", guest / "boot/vmlinuz"),
        *("--qemu-bin", QEMU, "--disable-kvm", "--force-9p", "--memory", "512M"),
        *("--mods", "use", "--script-sh", FIND_PORT + shlex.join(map(str, command))),
    ]


def measure(runner, folder):
    """Each figure, by its name."""
    (folder / "random").write_bytes(os.urandom(READ * MIB))
    program = (BUILD / "lib/0sim/qemu/libexec/qemu-system-x86_64").read_bytes()
    (folder / "program").write_bytes(program[: READ * MIB])
    figures, then = {}, time.monotonic()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(runner(["sh", "-c", SCRIPT, folder]), cwd=folder, **streams) as process:
        for line in process.stdout:
            if row := ROWS.get(line[:9].decode().strip()):
                now = time.monotonic()
                figures[row[0]], then = row[1](now - then), now
    return figures


def table(columns):
    def row(name):
        return f"{name:30}" + "".join(f"{c.get(name, math.nan):>14.1f}" for c in columns.values())

    names = [name for name, _ in ROWS.values()]
    return "\n".join([" " * 30 + "".join(f"{title:>14}" for title in columns), *map(row, names)])
