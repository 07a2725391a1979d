"""How many exits a target makes, each of which costs a nested platform microseconds."""

import pytest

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


def test_the_clocks_lock_is_taken_a_few_times_for_each_window_and_each_read(zerosim, timed):
    def busy(name, *more):
        """The locks and the ordered reads of one vCPU in one window."""
        # From a checkpoint, since two boots differ by more locks than the work takes.
        machine = [*EXACT, *zerosim.quick, "-m", "1G", "-c", "64", *more]
        boot = zerosim.run(*machine, "--save", name, "--", timed, "work", "0").ok().result["clock"]
        short, long = (
            zerosim.run("--from", name, "--", timed, "work", turns).ok().result["clock"]
            for turns in ["2000000", "40000000"]
        )
        print(name, boot, short, long, sep="\n")
        windows = 64 * (long["run_s"] - short["run_s"]) / long["drift_s"]
        return [(long[count] - short[count]) / windows for count in ["locks", "ordered_reads"]]

    (loose, _), (ordered, reads) = busy("loose", "--loose-clock"), busy("ordered")
    for_a_read = (ordered - loose) / reads
    print(f"64 vCPUs: {loose=:.1f} {ordered=:.1f} {reads=:.2f} {for_a_read=:.1f}")
    assert max(loose, ordered) < 3
    # A read that made each of the other vCPUs report would take 64.
    assert for_a_read < 8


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
