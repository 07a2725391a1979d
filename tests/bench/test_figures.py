"""The runs behind docs/figures.md that no behaviour test makes. Each prints what it measures."""

import time

import pytest

pytestmark = pytest.mark.figures


@pytest.mark.parametrize(("target", "total"), [("512M", "Mi"), ("128G", "125Gi")])
@pytest.mark.parametrize("engine", ["exact", "tcg"])
def test_boot(zerosim, target, total, engine):
    run = zerosim.run(
        "-m", target, "--platform-memory", "1G", "--engine", engine, "--", "free", "-h"
    ).ok()
    print(run.stdout.decode(), run.stderr, run.result["time"], run.result["memory"])
    assert run.stdout.decode().split("Mem:")[1].split()[0].endswith(total)


@pytest.mark.parametrize("args", ["-m 1P", "-c 1025", "--kernel absent"])
def test_refusal_takes_under_a_second(zerosim, args):
    start = time.monotonic()
    done = zerosim.call("run", *args.split())
    elapsed = time.monotonic() - start
    print(f"{args}: refused in {elapsed:.3f} s")
    assert done.returncode == 2
    assert elapsed < 1
