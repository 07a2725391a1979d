"""What checkpoints cost and save. Each test prints its figures for docs/benchmarks.md."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path
from statistics import median

import pytest

from framework import bare
from framework.checkout import QEMU
from framework.zerosim import MIB, wait_until

pytestmark = pytest.mark.figures
LASTING = ("--platform", "default")
CLIENT = Path(__file__).with_name("cache_client.py")
SLEEPER = (
    '#include <stdio.h>\n#include <unistd.h>\nint main(void) { puts("up"); fflush(0); pause(); }'
)


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.iterdir()) / MIB


def started(zerosim, *args):
    """The wall time up to the command's start, and the whole run's."""
    spent = zerosim.run(*args, timeout=3 * 3600).ok().result["time"]
    return spent["boot_wall_s"], spent["wall_s"]


def test_a_booted_terabyte(zerosim):
    zerosim.output("platform", "start")
    restores = {"1T": [], "4T": []}
    for size in restores:
        cold, whole = started(zerosim, *LASTING, "-m", size, "--save", size, "true")
        alone = started(zerosim, "--from", size, "true")[0]
        saved = megabytes(zerosim.cwd / size)
        print(f"{size}: {cold=:.1f} save={whole - cold:.1f} {saved=:.0f} {alone=:.1f}")
        assert saved < 200
    # In turns, so that the machine's other load weighs on both alike.
    for size in [*restores] * 5:
        restores[size].append(started(zerosim, *LASTING, "--from", size, "true")[0])
    print({size: median(walls) for size, walls in restores.items()})


def test_a_filled_memcached(zerosim):
    gib = int(os.environ.get("ZEROSIM_TEST_MEMCACHED_GIB", "64"))
    count = str(gib * 2048 * 85 // 100)
    fill = f"""
        memcached -d -u root -M -f 1.11 -m {gib * 1024 + 256}
        sleep 1; python3 "$0" fill {count}
    """
    args = ("-m", f"{gib}G", "--engine", "tcg", "--save", "full", "--", "sh", "-ec", fill, CLIENT)
    filling = started(zerosim, *args)[1]
    asking = started(zerosim, "--from", "full", "--", "python3", CLIENT, "ask", count)[1]
    print(f"{gib}G: {filling=:.0f} {asking=:.0f} saved={megabytes(zerosim.cwd / 'full'):.0f}")
    assert asking < filling


def test_a_measurement_after_a_restore_is_as_without_one(zerosim):
    machine = ("-m", "1G", "--engine", "exact", "--append", "quiet nokaslr")
    measure = "for i in 1 2 3; do 0sim-workload touch:size=256M; done"
    zerosim.run(*machine, "--save", "booted", "true").ok()
    plain, restored = (
        zerosim.run(*start, "--", "sh", "-ec", measure).ok().series("elapsed_ns")
        for start in [machine, ("--from", "booted")]
    )
    print(f"{plain=} {restored=}")
    assert restored == pytest.approx(plain, rel=0.005)


class Guest:
    """The stock kernel in a QEMU of its own, with no platform."""

    def __init__(self, lib, initramfs, log, size, *more):
        self.socket, theirs = socket.socketpair()
        command = [QEMU, "-nodefaults", "-display", "none", "-machine", "q35", "-m", size, *more]
        command += ["-kernel", lib / "guest/boot/vmlinuz", "-initrd", initramfs]
        command += ["-append", "console=ttyS0 quiet nolapic_timer", "-serial", f"file:{log}"]
        command += ["-chardev", f"socket,id=m,fd={theirs.fileno()}", "-mon", "m,mode=control"]
        with theirs:
            self.qemu = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self.replies = self.socket.makefile()
        self.call("qmp_capabilities")

    def call(self, command, **arguments):
        self.socket.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        return next(m["return"] for m in map(json.loads, self.replies) if "return" in m)

    def migrate(self, command, file):
        self.call(command, uri=f"file:{file}")
        wait_until(lambda: self.call("query-migrate").get("status") == "completed", 0.02)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()
        self.replies.close()
        self.socket.close()


def test_beside_qemus_migration_to_a_file(zerosim, lib, tmp_path):
    size, file, log = "16G", tmp_path / "migration", tmp_path / "log"
    (tmp_path / "init.c").write_text(SLEEPER)
    initramfs = bare.build_init([tmp_path / "init.c"], tmp_path)
    with Guest(lib, initramfs, log, size) as guest:
        wait_until(lambda: "up" in log.read_text().split())
        guest.call("stop")
        guest.call("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        start = time.monotonic()
        guest.migrate("migrate", file)
    saving = time.monotonic() - start
    with Guest(lib, initramfs, log, size, "-incoming", "defer") as guest:
        guest.migrate("migrate-incoming", file)
        restoring = time.monotonic() - start - saving
    print(f"QEMU: {file.stat().st_size / MIB:.0f} MiB, {saving=:.1f} {restoring=:.1f}")

    zerosim.output("platform", "start")
    cold, whole = started(zerosim, *LASTING, "-m", size, "--save", "ours", "true")
    ours = megabytes(zerosim.cwd / "ours")
    restoring = started(zerosim, *LASTING, "--from", "ours", "true")[0]
    print(f"0sim: {ours:.0f} MiB, saving={whole - cold:.1f} {restoring=:.1f}")
    assert ours < file.stat().st_size / MIB
