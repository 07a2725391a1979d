"""Makes the runs of the benchmarks, side by side, and keeps a row for each in a CSV file."""

import csv
import hashlib
import json
import os
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.arms import ARMS, Cell
from framework.checkout import ROOT, lib_with
from framework.zerosim import GIB, Zerosim

KEY = {"arm": str, "workload": str, "gib": int, "mode": str, "repeat": int}
MEMORY = ["platform_peak_bytes", "overhead_peak_bytes", "pool_peak_bytes", "spilled_bytes"]
MEASURED = dict.fromkeys([*MEMORY, "filled_bytes", "elapsed_ns", "command_wall_ms"], int)
COLUMNS = {**KEY, **MEASURED, "source": str, "cpu_model": str}
# Everything that a run's figures depend on, besides its options.
SOURCES = [
    *("Cargo.*", "pkgs/guest", "pkgs/shared", "pkgs/zerosim", "hosts/embedded"),
    *(f"pkgs/kernel-0sim/{part}" for part in ["src", "patches", "emulator"]),
    *(f"pkgs/kernel-0sim/config/{part}.config" for part in ["platform", "embedded"]),
    "tests/bench/platforms",
]
TIMEOUT = 3 * 3600


def source_digest():
    patterns = [*SOURCES, ":!*.rst", ":!*.nix"]
    names = subprocess.check_output(["git", "ls-files", "-z", "--", *patterns], cwd=ROOT)
    digest = hashlib.sha256(names)
    for name in names.decode().split("\0")[:-1]:
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


class Runs:
    """The file's rows stay until they are made again. With `resume`, those of today's source and
    options are not made again."""

    def __init__(self, path, program, lib, stock, *, resume):
        self.path, self.program, self.lib, self.stock = path, program, lib, stock
        self.source = source_digest()
        self.rows, self.current = {}, set()
        self.lock = threading.Lock()
        if path.exists():
            with path.open(newline="") as file:
                for text in csv.DictReader(file):
                    row = {name: kind(text[name]) for name, kind in COLUMNS.items()}
                    key = tuple(row[name] for name in KEY)
                    self.rows[key] = row
                    arm = ARMS.get(row["arm"])
                    if resume and arm and row["source"] == self.source_of(Cell(arm, *key[1:])):
                        self.current.add(key)

    def source_of(self, cell):
        inputs = [self.source, cell.arm.is_stock, cell.options()]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:12]

    def __getitem__(self, cell):
        return self.rows[cell.key]

    def has(self, cells):
        return all(cell.key in self.rows for cell in cells)

    def make(self, cells):
        """Those that are missing, one on each CPU. The longest start first."""
        missing = [cell for cell in dict.fromkeys(cells) if cell.key not in self.current]
        missing.sort(key=lambda cell: (cell.repeat, cell.workload != "memcached", -cell.gib))
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 4)) as pool:
            for future in [pool.submit(self.run, cell) for cell in missing]:
                future.result()

    def run(self, cell):
        with (
            tempfile.TemporaryDirectory(prefix="0sim-bench-") as folder,
            Zerosim(self.program, Path(folder)) as zerosim,
        ):
            kernel = self.stock / "vmlinuz" if cell.arm.is_stock else self.lib / "platform/bzImage"
            lib = lib_with(Path(folder), self.lib, kernel, initrd=self.stock / "initrd")
            zerosim.env["ZEROSIM_LIB"] = str(lib)
            row = self.measure(cell, zerosim.run(*cell.options(), timeout=TIMEOUT).ok())
        print(*row.values(), flush=True)
        with self.lock:
            self.rows[cell.key] = row
            self.current.add(cell.key)
            self.save()

    def measure(self, cell, run):
        result, metrics = run.result, run.metrics
        assert cell.arm.spills or not result["memory"]["spilled_bytes"]
        assert cell.workload == "idle" or metrics["filled_bytes"] >= 0.85 * cell.gib * GIB
        wall = result["time"]["wall_s"] - result["time"]["boot_wall_s"]
        return {
            **dict(zip(KEY, cell.key, strict=True)),
            **{name: result["memory"][name] for name in MEMORY},
            **{name: metrics.get(name, 0) for name in ["filled_bytes", "elapsed_ns"]},
            "command_wall_ms": round(wall * 1000),
            "source": self.source_of(cell),
            "cpu_model": result["provenance"]["cpu_model"],
        }

    def save(self):
        partial = self.path.with_suffix(".partial")
        with partial.open("w", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(row for _, row in sorted(self.rows.items()))
        partial.replace(self.path)
