"""What is worked out from the runs. docs/benchmarks.md defines each figure."""

from dataclasses import dataclass, replace
from statistics import median

from bench.arms import OURS, Arm, Cell
from framework.zerosim import GIB, MIB

HEADLINE_GIB = (16, 64)
COMPARED_GIB = (8, 40)
TIMED_GIB = (4, 16)
COUNTED_GIB = 8
REPEATS = 3
# A growth has to be so many times the most that two repeats differ by.
ABOVE_NOISE = 3
# What repeats usually differ by, for when there are none.
USUAL_NOISE = 2 * MIB
RAM, DISK = "overhead_peak_bytes", "spilled_bytes"


@dataclass(frozen=True)
class Growth:
    """A workload on a small target and on a large one, each run so many times."""

    arm: Arm
    workload: str
    gib: tuple[int, int]
    repeats: int

    def cells_at(self, gib):
        return [Cell(self.arm, self.workload, gib, repeat=n) for n in range(self.repeats)]

    @property
    def cells(self):
        return [cell for gib in self.gib for cell in self.cells_at(gib)]

    def so_far(self, runs):
        """With as many repeats as have been run at both sizes, which may be none."""
        fewer = (replace(self, repeats=count) for count in range(self.repeats, -1, -1))
        return next(growth for growth in fewer if runs.has(growth.cells))

    def values(self, runs, *columns):
        """The sum of some columns in each run: a list for each of the two sizes."""
        return [
            [sum(runs[cell][column] for column in columns) for cell in self.cells_at(gib)]
            for gib in self.gib
        ]

    def of(self, runs, *columns):
        small, large = self.values(runs, *columns)
        return median(large) - median(small)

    def is_above_noise(self, runs):
        noise = max(max(values) - min(values) for values in self.values(runs, RAM, DISK))
        return self.of(runs, RAM, DISK) >= ABOVE_NOISE * (
            noise if self.repeats > 1 else USUAL_NOISE
        )

    def density(self, runs):
        """From the medians, and the least and the most that any two runs give."""
        small, large = self.values(runs, RAM, DISK)
        growths = [self.of(runs, RAM, DISK), max(large) - min(small), min(large) - max(small)]
        return [(self.gib[1] - self.gib[0]) * GIB / growth for growth in growths]

    def seconds_per_gib(self, runs):
        return self.of(runs, "command_wall_ms") / 1000 / (self.of(runs, "filled_bytes") / GIB)


@dataclass(frozen=True)
class Hidden:
    """A workload's instructions with the platform's, and alone."""

    arm: Arm
    workload: str

    @property
    def cells(self):
        return [
            Cell(self.arm, self.workload, COUNTED_GIB, "host"),
            Cell(OURS, self.workload, COUNTED_GIB, "virtual"),
        ]

    def per_gib(self, runs):
        rows = (runs[cell] for cell in self.cells)
        total, own = (row["elapsed_ns"] / row["filled_bytes"] * GIB for row in rows)
        return total - own


def headline(arm, workload):
    return Growth(arm, workload, HEADLINE_GIB, REPEATS)


def compared(arm):
    return Growth(arm, "touch", COMPARED_GIB, REPEATS)


def timed(arm, workload):
    return Growth(arm, workload, TIMED_GIB, 1)


def cells_of(figures):
    return [cell for figure in figures for cell in figure.cells]
