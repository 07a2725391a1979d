"""What is worked out from the runs. docs/benchmarks.md defines each figure."""

from dataclasses import dataclass

from bench.arms import OURS, Arm, Cell
from framework.zerosim import GIB

HEADLINE_GIB = (16, 64)
COMPARED_GIB = (4, 16)
COUNTED_GIB = 8
REPEATS = 3


@dataclass(frozen=True)
class Growth:
    """A workload on a small target and on a large one."""

    arm: Arm
    workload: str
    gib: tuple[int, int]
    repeat: int = 0

    @property
    def cells(self):
        return [Cell(self.arm, self.workload, gib, repeat=self.repeat) for gib in self.gib]

    def of(self, runs, column):
        small, large = (runs[cell][column] for cell in self.cells)
        return large - small

    def density(self, runs, column="platform_peak_bytes"):
        growth = self.of(runs, column)
        assert growth > 0, f"{self} is lost in the noise"
        return (self.gib[1] - self.gib[0]) * GIB / growth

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
    return [Growth(arm, workload, HEADLINE_GIB, repeat) for repeat in range(REPEATS)]


def compared(arm, workload):
    return Growth(arm, workload, COMPARED_GIB)


def spilled(arm):
    return Cell(arm, "memcached", COUNTED_GIB)


def cells_of(figures):
    return [cell for figure in figures for cell in figure.cells]
