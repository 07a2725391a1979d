"""What a target's kernel complains of reaches the user, and its boot stays out of their times."""

import pytest

from framework.results import cells, quick_sweep, record
from framework.zerosim import SMALL, Zerosim

OOM = "(echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero) || true"
# Linux finds this value absurd, and says so with a WARN.
WARN = ("--append", "rcutree.rcu_fanout_leaf=1")
SCRIPT = f"""
loop() {{ 0sim-measure bash -c 'for ((i = 0; i < 10000; i++)); do :; done'; }}
bash -c : && 0sim-measure true && loop && loop
mkfs.ext4 -q /dev/vda && mount /dev/vda /mnt && fsfreeze -f /mnt
echo 1 >/proc/sys/kernel/hung_task_warnings
echo 1 >/proc/sys/kernel/hung_task_timeout_secs
touch /mnt/x &
sleep 4; fsfreeze -u /mnt
{OOM}
"""


@pytest.fixture(scope="module")
def session(program, tmp_path_factory):
    """One boot of the stock kernel, with a console that shows no WARN."""
    zerosim = Zerosim(program, tmp_path_factory.mktemp("events"))
    options = [*SMALL, "--engine", "exact", "--scratch-disk", "16M", "--append", "quiet", *WARN]
    return zerosim, zerosim.run(*options, "--", "bash", "-ec", SCRIPT).ok()


def test_a_first_loop_takes_as_long_as_a_second(session):
    lines = (session[1].out / "metrics").read_text().splitlines()
    _, first, second = (int(line.split()[1]) for line in lines)
    assert first == pytest.approx(second, rel=0.01)


def test_each_is_listed_with_its_time_and_trace(session):
    _, run = session
    events = run.result["kernel_events"]
    assert [event["kind"] for event in events] == ["warn", "hung-task", "oom-kill"]
    assert "WARNING" not in run.console
    for event, start, function in zip(
        events,
        ["WARNING: CPU: 0", "INFO: task touch:", "Out of memory: Killed process"],
        ["rcu_init+", "percpu_rwsem_wait+", "out_of_memory+"],
        strict=True,
    ):
        assert (event["first_line"].startswith(start), function in event["trace"]) == (True, True)
        assert f"0sim: kernel   {event['kind']} at " in run.stderr
    assert events[1]["target_s"] + 1 < events[2]["target_s"] < run.result["time"]["target_s"]
    assert "the target's kernel reported 1 hung-task, 1 warn, 1 oom-kill" in run.result["warnings"]


def test_a_report_has_them(session):
    zerosim, run = session
    zerosim.output("report", run.out)
    page = (run.out / "report/index.html").read_text()
    assert all(text in page for text in ["hung-task at ", "out_of_memory+", "kernel reported 1"])


def test_fail_if_counts_them(zerosim):
    conditions = ["--fail-if", "kernel_events.bug > 0", "--fail-if", "kernel_events > 1"]
    run = zerosim.run(*zerosim.quickest, *WARN, *conditions, "--", "bash", "-c", OOM)
    assert "'kernel_events > 1' matched: it is 2" in run.ended("failed", 1).result["message"]


def test_a_sweep_passes_them_on_with_its_warnings(zerosim):
    file, sweep = quick_sweep(zerosim, f"command = '{OOM}'")
    for _ in ["as it runs", "and when it has nothing left to run"]:
        said = zerosim.call("sweep", file).stderr.decode()
        for text in ["kernel: oom-kill at ", "warning: emulated", "instruction counts", "verdict"]:
            assert text in said
    assert record(cells(sweep)[0])["outcome"] == "ok"


@pytest.mark.soak
@pytest.mark.parametrize("hides_stalls", [1, 0])
def test_a_lockup_and_a_stall_are_told_apart(zerosim, hides_stalls):
    """On the host's clock, a stop of QEMU looks like a lockup to the target. It looks like a
    stall if an RCU grace period happens to be under way, and that report may calm the watchdog."""
    options = ["--clock", "host", "--stall", "8s", "--cpu-features", "-kvmclock"]
    options += ["--append", "watchdog_thresh=1 rcupdate.rcu_cpu_stall_timeout=3"]
    options += ["--append", f"rcupdate.rcu_cpu_stall_suppress={hides_stalls}"]
    script = "while :; do :; done & sleep 1; echo go; while [ $SECONDS -lt 10 ]; do /bin/true; done"
    run = zerosim.run(*SMALL, *options, "--", "bash", "-c", script).ok()
    kinds = {event["kind"] for event in run.result["kernel_events"]}
    words = {"soft-lockup": "soft lockup", "rcu-stall": "detected stall"}
    logged = {kind for kind in words if words[kind] in run.console}
    assert kinds == logged != set(), run.console[-4000:]
    assert kinds == {"soft-lockup"} or not hides_stalls
