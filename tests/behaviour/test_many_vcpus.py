"""Linux targets with several vCPUs on one virtual clock. tests/kernel has each mechanism alone."""

import os
import re
from statistics import median

import pytest

from framework.zerosim import PATIENCE, finish, wait_until

EXACT = ("--engine", "exact", "--platform-memory", "1G", "-m", "512M", "--append", "quiet nokaslr")
# No bound to speak of, no wait for a spinning vCPU's peers, and no time on interrupts.
APART = ("--drift", "1s", "--platform-append", "kvm.vtime_spin_wait=0 kvm.vtime_stamp_irqs=0")
CLOCKS = "/sys/devices/system/clocksource/clocksource0"
TWO_CPUS = ("--engine", "tcg", "--platform-cpus", "2")
LARGE = pytest.mark.parametrize(("cpus", "memory"), [(64, "2G"), (8, "256G")])
TROUBLE = re.compile(r"soft lockup|rcu.*stall|unstable|Call Trace", re.I)
MSEC, HOUR = 1e-3, 3600


def thrice(zerosim, timed, task, count, *options):
    """The median of a task's times, and the run."""
    script = f'for i in 1 2 3; do "$0" {task} {count}; done'
    run = zerosim.run(*EXACT, *zerosim.quick, *options, "--", "sh", "-ec", script, timed).ok()
    print(*options, run.series(f"{task}_ns"), run.result["time"], run.result["clock"])
    return median(run.series(f"{task}_ns")), run


def assert_healthy(run):
    assert not TROUBLE.search(run.console)
    assert not [doubt for doubt in run.result["clock"]["doubts"] if "without it" in doubt]


def loses_time(run):
    """Early in its boot Linux counts ticks, and so misses the time of those that it did not get."""
    logged = float(re.findall(r"^\[ *([\d.]+)\]", run.console, re.M)[-1])
    print(f"the log ends at {logged} s, and the TSC at {run.result['time']['target_s']} s")
    return logged < run.result["time"]["target_s"] / 2


def test_cpus_come_and_go_and_an_hour_is_skipped(zerosim, timed):
    script = """
        cd /sys/devices/system/cpu
        for online in 0 1; do for cpu in 1 3; do echo $online >cpu$cpu/online; done; done
        "$0" work 10000000
        sleep 3600
    """
    options = ["-c", "4", "--drift", "100us", "--idle", "skip"]
    run = zerosim.run(*EXACT, *zerosim.quick, *options, "--", "sh", "-ec", script, timed).ok()
    time, clock = run.result["time"], run.result["clock"]
    print(run.metrics, time, clock)
    assert_healthy(run)
    # The loop has two or three instructions. One vCPU after another would take four times as long.
    assert 20e6 < run.metrics["work_ns"] < 33e6
    assert 0 < time["peak_skew_s"] <= 0.2 * MSEC
    assert 3600 < time["target_s"] < 3602
    assert clock["skipped_s"] > 3590
    assert 0 < clock["hidden_share"] < 1
    assert 0 < clock["leak_s"] < clock["run_s"]
    assert f"0sim: clock    {clock['verdict']}: " in run.stderr


@pytest.mark.parametrize("is_loose", [False, True], ids=["default", "control"])
def test_the_monotonic_clock_neither_steps_back_nor_stands_still(zerosim, timed, is_loose):
    options = ["-c", "2", "--drift", "9ms", *["--loose-clock"] * is_loose]
    # The stock kernel ticks often enough for one vCPU to be a whole tick behind.
    # A loose read costs no exit, so the control can last for many quanta.
    run = zerosim.run(
        *EXACT, *options, "--", timed, "clock", "400000" if is_loose else "20000"
    ).ok()
    clock = run.result["clock"]
    print(run.metrics, run.result["time"], clock)
    assert (run.metrics["steps_back"] > 0, run.metrics["standstills"] > 0) == (is_loose, is_loose)
    assert (clock["ordered_reads"] == 0) == is_loose
    assert any("--loose-clock" in doubt for doubt in clock["doubts"]) == is_loose


@pytest.mark.soak
def test_ping_pong_does_not_depend_on_the_quantum(zerosim, timed):
    def time(drift, *options):
        return thrice(zerosim, timed, "pingpong", 2000, "-c", "2", "--drift", drift, *options)[0]

    narrow = time("100us")
    assert time("1ms") == pytest.approx(narrow, rel=0.1)
    # On one platform CPU, unstamped wake-ups cost too much in any quantum.
    assert time("1ms", *APART[2:]) != pytest.approx(narrow, rel=0.1)


@pytest.mark.soak
def test_eight_vcpus_work_in_the_time_of_one(zerosim, timed):
    one, _ = thrice(zerosim, timed, "work", 30_000_000)
    eight, run = thrice(zerosim, timed, "work", 30_000_000, "-c", "8")
    assert eight == pytest.approx(one, rel=0.1)
    assert run.result["time"]["peak_skew_s"] <= 2 * MSEC

    shared, _ = thrice(zerosim, timed, "work", 30_000_000, "-c", "8", "--clock", "host")
    assert shared > 4 * one
    _, unbounded = thrice(zerosim, timed, "work", 30_000_000, "-c", "8", "--drift", "1s")
    assert unbounded.result["time"]["peak_skew_s"] > 2 * MSEC


@pytest.mark.soak
@LARGE
def test_a_large_target_boots_and_works_on_the_tsc(zerosim, timed, cpus, memory):
    script = (
        f'nproc; cat {CLOCKS}/available_clocksource {CLOCKS}/current_clocksource; "$0" work 9999'
    )
    options = [*TWO_CPUS, "-c", str(cpus), "-m", memory]
    run = zerosim.run(*options, "--", "sh", "-ec", script, timed, timeout=HOUR).ok()
    print(run.result["time"], run.result["clock"])
    count, available, current, _ = run.stdout.decode().splitlines()
    assert (int(count), current) == (cpus, "tsc")
    assert not loses_time(run)
    assert set(available.split()) <= {"tsc", "kvm-clock"}
    assert_healthy(run)


@pytest.mark.soak
@LARGE
def test_on_the_hosts_clock_a_large_target_complains_or_falls_behind(zerosim, cpus, memory):
    options = [*TWO_CPUS, "-c", str(cpus), "-m", memory, "--clock", "host"]
    with zerosim.start(*options, "--timeout", f"{HOUR}s", "--", "true") as (process, out):
        console = out / "console.log"

        def ending():
            if process.poll() is not None:
                run = finish(process, out)
                return "loss of time" if loses_time(run) else run.result["outcome"]
            is_troubled = console.exists() and TROUBLE.search(console.read_text(errors="replace"))
            return is_troubled and "complaint"

        ended = wait_until(ending, interval=5, patience=HOUR + PATIENCE)
        print(ended, *console.read_text(errors="replace").splitlines()[-5:], sep="\n")
        assert ended in {"complaint", "loss of time"}


@pytest.mark.soak
def test_each_system_call_reads_the_tsc_unless_stacks_are_left_in_place(zerosim, timed):
    rounds = 5000

    def reads(switch):
        options = ["-c", "2", "--append", f"randomize_kstack_offset={switch}"]
        run = zerosim.run(*EXACT, *options, "--", timed, "slab", str(rounds)).ok()
        print(switch, run.metrics, run.result["time"], run.result["clock"])
        return run.result["clock"]["ordered_reads"]

    # Each vCPU makes two calls in a round.
    assert reads("on") - reads("off") == pytest.approx(4 * rounds, rel=0.2)


@pytest.mark.soak
def test_a_storm_of_exits_in_the_slab_allocator_does_no_harm(zerosim, timed):
    """An emulator that gets CMPXCHG16B's flags wrong across an exit crashes the target here."""
    options = [*TWO_CPUS, "-c", "4", "--drift", "100us", "-m", "512M"]
    # Or most exits would be reads of the TSC at the end of a system call, outside the allocator.
    options += ["--append", "randomize_kstack_offset=off"]
    run = zerosim.run(*options, "--", timed, "slab", "500000", timeout=HOUR).ok()
    print(run.result["time"], run.result["clock"])
    assert_healthy(run)


@pytest.mark.soak
def test_loads_of_the_fpu_beside_exits_do_no_harm(zerosim, timed):
    def run(*more):
        options = [*TWO_CPUS, "-c", "2", "-m", "256M", *zerosim.quick, "--clock", "host", *more]
        run = zerosim.run(*options, "--", "sh", "-c", 'echo begun; "$0" fpu 100000', timed)
        print(run.result["outcome"], run.result["message"], run.result["time"])
        assert run.stdout.startswith(b"begun")
        return run.result

    before = os.times()
    default = run()
    assert default["outcome"] == "ok"
    wall = default["time"]["wall_s"]
    busy = (os.times().children_user - before.children_user) / wall
    if busy < 1.2:
        pytest.skip(f"the race is between two of QEMU's threads, and it got only {busy:.2f} CPUs")
    # The control crashes or hangs. Its time is enough that it cannot merely be slow.
    first_cpu = ["--platform-append", "systemd.cpu_affinity=0-1"]
    assert run(*first_cpu, "--timeout", f"{4 * wall:.0f}s")["outcome"] != "ok"


@pytest.mark.soak
def test_sixteen_vcpus_boot_twenty_times(zerosim):
    target = ["-c", "16", "-m", "512M", "--append", "quiet", *zerosim.quick, "--", "nproc"]
    zerosim.output("platform", "start", *TWO_CPUS)
    skews = []
    for _ in range(20):
        run = zerosim.run("--platform", "default", *target).ok()
        print(run.result["time"])
        assert run.stdout == b"16\n"
        assert_healthy(run)
        skews.append(run.result["time"]["peak_skew_s"])

    # Without the bound they still boot, but far apart.
    apart = zerosim.run(*TWO_CPUS, *APART, *target).ok().result["time"]
    print(apart)
    assert 0 < min(skews) <= max(skews) < apart["peak_skew_s"]


@pytest.mark.soak
@pytest.mark.parametrize(("clock", "is_hidden"), [("virtual", True), ("host", False)])
def test_a_minutes_stop_of_qemu_leaves_no_gap(zerosim, clock, is_hidden):
    # The workload finds the stop by the seconds of the RTC, so it cannot be a whole minute.
    options = ["-c", "4", "--clock", clock, "--stall", "65s", "--workload", "stall"]
    run = zerosim.run(*EXACT, *options).ok()
    print(run.metrics)
    assert (run.metrics["stall_target_ns"] < 50e6) == is_hidden
    if is_hidden:
        assert_healthy(run)


@pytest.mark.figures
@pytest.mark.parametrize(("idle", "is_quick"), [("skip", True), ("paced", False)])
def test_an_hours_sleep_takes_under_a_minute(zerosim, idle, is_quick):
    options = ["-m", "512M", "--append", "quiet", "--idle", idle, "--timeout", "150s"]
    result = zerosim.run(*options, "--", "sleep", "3600").result
    wall = result["time"]["wall_s"] - result["time"]["boot_wall_s"]
    print(wall, result["time"])
    assert (result["outcome"] == "ok" and wall < 60) == is_quick
    assert (result["time"]["target_s"] > 3600) == is_quick
