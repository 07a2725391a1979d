"""How many exits a target makes, each of which costs a nested platform microseconds."""

import pytest

from framework import bare
from framework.checkout import ROOT

pytestmark = pytest.mark.figures

WORKLOAD = "/run/0sim/guest/libexec/0sim-workload"
EXACT = ("--engine", "exact")
TWO_VCPUS = ("--engine", "tcg", "--platform-cpus", "2", "-c", "2", "--drift", "1s")
# The second vCPU only has to be in the target, for a flush to take it out.
BESIDE_A_BUSY_VCPU = "taskset -c 1 sh -c 'while :; do :; done' & taskset -c 0"


def exits(zerosim, *args):
    return zerosim.run(*args).ok().result["clock"]["exits"]


def test_a_quiet_boot_has_far_fewer(zerosim):
    quiet, loud = (
        exits(zerosim, *EXACT, "-m", "512M", *console, "--", "true")
        for console in [[], ["--append", "loglevel=7"]]
    )
    print(f"a boot: {quiet} exits, and {loud} with everything on the console")
    assert quiet < 0.75 * loud


@pytest.mark.parametrize(
    ("machine", "prefix", "workload", "most"),
    [(EXACT, "", "touch", 1.05), (TWO_VCPUS, BESIDE_A_BUSY_VCPU, "verify", 0.9)],
    ids=["touch", "verify-on-two-vcpus"],
)
def test_for_each_gib(zerosim, machine, prefix, workload, most):
    def per_gib(is_batched):
        options = [*machine, *zerosim.quick, "-m", "1G", "--window", "32M"]
        options += ["--platform-append", f"zbit.batch_flush={is_batched:d}"]
        small, large = (
            exits(
                zerosim, *options, "--", "sh", "-c", f"{prefix} {WORKLOAD} {workload}:size={mib}M"
            )
            for mib in [64, 320]
        )
        return 4 * (large - small)

    batched, singly = per_gib(True), per_gib(False)
    print(f"{workload}: {batched} exits for each GiB, and {singly} with a flush for each page")
    assert batched < most * singly


def test_the_clocks_lock_is_taken_a_few_times_for_each_vcpu_in_a_window(zerosim):
    def clock(turns):
        loop = f"i=0; while [ $i -lt {turns} ]; do i=$((i + 1)); done"
        script = f"for cpu in $(seq 0 63); do taskset -c $cpu sh -c '{loop}' & done; wait"
        options = [*EXACT, *zerosim.quick, "-m", "1G", "-c", "64"]
        return zerosim.run(*options, "--", "sh", "-c", script).ok().result["clock"]

    short, long = clock(1000), clock(11000)
    locks, run_s = (long[name] - short[name] for name in ["locks", "run_s"])
    each = locks / 64 / (run_s / long["drift_s"])
    print(f"64 vCPUs: {each:.1f} for each in a window; {short} {long}")
    assert each < 3


@pytest.mark.parametrize(
    ("cpus", "task"),
    [(2, "work 0"), (8, "work 0"), (2, "pingpong 4000"), (2, "clock 50000"), (8, "clock 12500")],
)
def test_the_price_of_ordered_reads(zerosim, tmp_path, cpus, task):
    """`work 0` is a boot of the stock kernel."""
    program, source = tmp_path / "many_vcpus", ROOT / "tests/behaviour/many_vcpus.c"
    bare.compile_static([source], program, ["-D_GNU_SOURCE", "-pthread"])
    kernel = () if task == "work 0" else zerosim.quick

    def run(*options):
        done = zerosim.run(
            *EXACT, *kernel, "-m", "512M", "-c", str(cpus), *options, "--", program, *task.split()
        )
        time, reads = done.ok().result["time"], done.result["clock"]["ordered_reads"]
        print(cpus, task, *options, done.metrics, f"{reads} ordered reads", time)
        return time["target_s"] + time["hidden_s"], reads

    (ordered_s, reads), (loose_s, _) = run(), run("--loose-clock")
    each = (ordered_s - loose_s) / reads * 1e9
    print(f"{each:.0f} instructions for each")
    assert each < 40_000
