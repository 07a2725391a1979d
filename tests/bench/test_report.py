"""A report over very many runs, or samples, takes under a minute and 1 GiB."""

import os
import random
import shutil
import time

import pytest

from framework.results import write_result
from framework.zerosim import GIB, MIB

pytestmark = pytest.mark.figures


def samples(rows):
    chance = random.Random(1)
    latencies = (int(chance.lognormvariate(10, 1)) for _ in range(rows))
    return "".join(f"{n << 21},{n * 999},{ns},{n * 1001}\n" for n, ns in enumerate(latencies))


@pytest.mark.parametrize(("runs", "rows"), [(1000, 10_000), (1, 100_000_000)])
def test_report(zerosim, runs, rows):
    block = samples(min(rows, 1_000_000))
    for run in range(runs):
        metrics = {f"m{n}_ns": 1000 + run * n % 97 for n in range(10)}
        variant = {"memory": GIB << run % 10, "kernel": f"6.{run // 10 % 10}"}
        result = write_result(zerosim.cwd / f"all/{run}", metrics, **variant)
        with (result / "touch.csv").open("w") as file:
            file.write("filled_bytes,elapsed_ns,latency_ns,time_ns\n")
            file.writelines([block] * max(1, rows // 1_000_000))

    start = time.monotonic()
    _, status, usage = os.wait4(zerosim.popen("report", "all").pid, 0)
    elapsed, peak = time.monotonic() - start, usage.ru_maxrss << 10
    plots = len(list(zerosim.cwd.glob("all/report/*tail*.svg")))
    shutil.rmtree(zerosim.cwd / "all")
    print(f"{runs} runs of {rows} samples: {elapsed:.1f} s, at most {peak // MIB} MiB")
    assert (status, plots > 0) == (0, True)
    assert elapsed < 60
    assert peak < GIB
