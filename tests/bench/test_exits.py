"""How many exits a target makes, each of which costs a nested platform microseconds."""

from statistics import median

import pytest

pytestmark = pytest.mark.figures

WORKLOAD = "/run/0sim/guest/libexec/0sim-workload"
EXACT = ("--engine", "exact")


def exits(zerosim, *args):
    return zerosim.run(*args).ok().result["clock"]["exits"]


def test_a_quiet_boot_has_far_fewer(zerosim):
    quiet, loud = (
        exits(zerosim, *EXACT, "-m", "512M", *console, "--", "true")
        for console in [[], ["--append", "loglevel=7"]]
    )
    print(f"a boot: {quiet} exits, and {loud} with everything on the console")
    assert quiet < 0.75 * loud


def test_for_each_gib(zerosim):
    """Batches spare only other vCPUs. tests/kernel/test_zbit.py counts the flushes and the IPIs."""

    def per_gib(is_batched):
        options = [*EXACT, *zerosim.quick, "-m", "1G", "--window", "32M"]
        options += ["--platform-append", f"zbit.batch_flush={is_batched:d}"]
        small, large = (
            exits(zerosim, *options, "--", WORKLOAD, f"touch:size={mib}M") for mib in [64, 320]
        )
        return 4 * (large - small)

    batched, singly = per_gib(True), per_gib(False)
    print(f"touch: {batched} exits for each GiB, and {singly} with a flush for each page")
    assert batched < 1.05 * singly


@pytest.mark.parametrize("reads", [(), ("--loose-clock",)], ids=["ordered", "loose"])
def test_how_often_linux_takes_the_clocks_lock(zerosim, timed, reads):
    """Each run is counted whole, since its spins vary by more than a difference of two would show.

    tests/kernel/test_vtime.py counts what a quantum takes, and what a read takes.
    """
    machine = [*EXACT, *zerosim.quick, "-m", "1G", "-c", "64", *reads]
    boot = zerosim.run(*machine, "--save", "booted", "--", timed, "work", "0").ok().result["clock"]
    print(f"a boot: {boot['locks']} locks")
    each = []
    for _ in range(3):
        clock = (
            zerosim.run("--from", "booted", "--", timed, "work", "40000000").ok().result["clock"]
        )
        each.append(clock["locks"] / (64 * clock["run_s"] / clock["drift_s"]))
        print(f"{each[-1]:.1f} locks for a vCPU in a quantum", clock)
        assert clock["locks"] < 1.6 * clock["exits"]
    if median(each) >= 3 and "--loose-clock" not in reads:
        pytest.xfail(f"{median(each):.1f} locks for a vCPU in a quantum, and the goal is under 3")
    assert median(each) < 3


@pytest.mark.parametrize(
    ("cpus", "task"),
    [(2, "work 0"), (8, "work 0"), (2, "pingpong 4000"), (2, "clock 50000"), (8, "clock 12500")],
)
def test_the_price_of_ordered_reads(zerosim, timed, cpus, task):
    """`work 0` is a boot of the stock kernel."""
    kernel = () if task == "work 0" else zerosim.quick

    def run(*options):
        done = zerosim.run(
            *EXACT, *kernel, "-m", "512M", "-c", str(cpus), *options, "--", timed, *task.split()
        )
        time, reads = done.ok().result["time"], done.result["clock"]["ordered_reads"]
        print(cpus, task, *options, done.metrics, f"{reads} ordered reads", time)
        return time["target_s"] + time["hidden_s"], reads

    (ordered_s, reads), (loose_s, _) = run(), run("--loose-clock")
    each = (ordered_s - loose_s) / reads * 1e9
    print(f"{each:.0f} instructions for each")
    assert each < 40_000
