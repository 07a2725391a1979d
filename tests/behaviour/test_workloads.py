"""Every workload, tool and monitor. The short tests share one boot."""

import csv
from itertools import pairwise

import pytest

from framework.zerosim import ALONE, GIB, MIB, Zerosim, wait_until

BASH = ("--", "/run/0sim/guest/bin/bash", "-c")
MONITORS = ["buddyinfo", "meminfo", "psi", "vmstat"]
# With no platform, most of a boot's wall time would go to calibrating that timer.

# Each step has a result directory of its own, with its output and status beside the rest.
PRELUDE = """
PATH=/run/0sim/guest/bin
step() (
    export ZEROSIM_OUT=$ZEROSIM_OUT/$1
    mkdir "$ZEROSIM_OUT" && cd "$ZEROSIM_OUT"
    eval "$2" >stdout 2>stderr
    echo $? >status
)
# Runs memcached with so many more mappings than it starts with under a lowered limit.
with_spare_mappings() {
    local name base limit=/proc/sys/vm/max_map_count
    echo 1000 >$limit
    mkdir base && ZEROSIM_OUT=$PWD/base 0sim-workload memcached:size=2M >/dev/null
    while read -r name base; do [[ $name = mappings_start: ]] && break; done <base/metrics
    echo $((base + $1)) >$limit
    0sim-workload "memcached:full=$2"
    local status=$?
    cat $limit >limit
    echo 65530 >$limit
    return $status
}
"""
WORKLOADS = {
    "boot": "boot",
    "cg": "cg:size=2M",
    "churn": "churn:size=8M,compaction=on",
    "locality": "locality:size=8M,threads=2,samples=500",
    "matmul": "matmul:size=4M",
    "memcached": "memcached:size=4M",
    "memlat": "memlat:size=2M,chains=8,samples=3",
    "mix": "mix:size=12M,snapshot=off,rounds=2",
    "rdtsc": "rdtsc:samples=100",
    "redis": "redis:size=4M,snapshot=1ms",
    "stream": "stream:size=2M",
    "thp": "thp:size=4M",
    "touch": "touch:size=4M",
}
STEPS = {
    **{name: f"0sim-workload {spec}" for name, spec in WORKLOADS.items()},
    "lock": "0sim-workload lock:size=2M,inside=100,outside=100,turns=10",
    "short": "0sim-workload memcached:size=56M",
    "mappings": "with_spare_mappings 3 stop",
    "hog": "0sim-workload hog:size=32M,pin=on,loop=1ms,hold=1s",
    "outside": """mv /run/0sim/phase{,-hidden}; 0sim-workload churn:compaction=on
        (set -- $?; mv /run/0sim/phase{-hidden,}; exit $1)""",
    "tools": """0sim-metric Big_bytes 18446744073709551615; 0sim-metric ratio -2.5e3
        for i in 1 2 3; do 0sim-sample own n=$i text="007, \\"é\\"" & done; wait
        0sim-sample own.csv text= n=4
        0sim-measure -- bash -c "sleep 0.2; echo own; exit 7" """,
    "mistakes": """0sim-metric a 3s || 0sim-sample ../a b=1 || 0sim-workload reddis ||
        0sim-measure absent""",
}


class Step:
    def __init__(self, folder):
        self.folder = folder

    def text(self, name):
        return (self.folder / name).read_text()

    @property
    def status(self):
        return int(self.text("status"))

    @property
    def metrics(self):
        lines = (line.split(": ") for line in self.text("metrics").splitlines())
        return {name: float(value) for name, value in lines}

    def rows(self, name):
        with (self.folder / f"{name}.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name, column):
        return [int(row[column]) for row in self.rows(name)]


def run_steps(zerosim, steps, *options):
    calls = 'while (($#)); do step "$1" "$2"; shift 2; done'
    arguments = [part for step in steps.items() for part in step]
    run = zerosim.run(*ALONE, *options, *BASH, PRELUDE + calls, "bash", *arguments).ok()
    return {"run": Step(run.out)} | {name: Step(run.out / name) for name in steps}


@pytest.fixture(scope="module")
def steps(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("workloads")) as zerosim:
        monitors = [f"--monitor={name}:250ms" for name in MONITORS]
        target = ["-m", "384M", *zerosim.quick, "--append", "initcall_debug"]
        return run_steps(zerosim, STEPS, *target, *monitors)


@pytest.mark.parametrize("name", [*WORKLOADS, "hog"])
def test_a_workload_keeps_its_metrics_and_dates_its_samples(steps, name):
    step, monitored = steps[name], steps["run"].column("meminfo", "time_ns")
    assert (step.status, step.text("stderr")) == (0, "")
    assert step.text("stdout") == step.text("metrics") != ""
    files = [path.stem for path in step.folder.glob("*.csv")]
    assert files
    for file in files:
        times = step.column(file, "time_ns")
        assert list(step.rows(file)[0])[-1] == "time_ns"
        assert times == sorted(times)
        start, end = (0, monitored[0]) if name == "boot" else (monitored[0], monitored[-1])
        assert start <= times[0] <= times[-1] < end


@pytest.mark.parametrize("name", ["hog", "matmul", "memcached", "redis", "touch"])
def test_steps_add_up_to_the_summary(steps, name):
    metrics, last = steps[name].metrics, steps[name].rows(name)[-1]
    assert (
        int(last["filled_bytes"]) == metrics["filled_bytes"] == (32 if name == "hog" else 4) * MIB
    )
    assert int(last["elapsed_ns"]) == metrics["elapsed_ns"]
    ranks = [metrics[f"latency_ns_{p}"] for p in ["min", "p50", "p99", "p99_9", "p99_999", "max"]]
    assert ranks[0] > 0
    assert ranks == sorted(ranks)


def check_boot(step):
    metrics = step.metrics
    assert (
        sum(ns for name, ns in metrics.items() if name.startswith("phase_")) == metrics["boot_ns"]
    )
    assert 0 < metrics["struct_page_early_ns"] < metrics["phase_arch_ns"]
    assert 0 < metrics["struct_page_free_ns"] < metrics["phase_core_ns"]
    assert metrics["struct_page_deferred_ns"] <= metrics["phase_memory_ns"]
    assert len(step.rows("boot")) == metrics["initcalls"] > 100
    assert 0 < sum(step.column("boot", "duration_ns")) < metrics["boot_ns"]


def test_boot_accounts_for_its_time(steps):
    check_boot(steps["boot"])
    assert "inet_init" in [row["initcall"] for row in steps["boot"].rows("boot")]


def test_cg_converges(steps):
    residuals = [float(row["residual"]) for row in steps["cg"].rows("cg")]
    assert len(residuals) == steps["cg"].metrics["iterations"]
    assert residuals[0] > 0.1
    assert 0 < steps["cg"].metrics["residual"] < 1e-8


def test_churn_inserts_deletes_and_inserts_under_compaction(steps):
    operations = [row["operation"] for row in steps["churn"].rows("churn")]
    assert operations == ["insert"] * 13 + ["delete"] * 4 + ["insert"] * 6
    assert steps["churn"].metrics["items"] == 15
    assert steps["churn"].metrics["compactions"] > 0
    scanned = steps["run"].column("vmstat", "compact_migrate_scanned")
    assert scanned[-1] > scanned[0]


def test_compaction_is_refused_where_there_is_no_agent(steps):
    assert steps["outside"].status == 1
    assert "so it needs a target" in steps["outside"].text("stderr")


def test_a_pinned_hog_shows_in_meminfo_while_it_holds(steps):
    assert steps["hog"].metrics["passes"] > 0
    locked = steps["run"].column("meminfo", "Mlocked")
    assert locked.count(32 * MIB) >= 3
    assert locked[0] == locked[-1] == 0


def test_only_nonlocal_writes_fault(steps):
    step = steps["locality"]
    assert len(step.rows("local")) == len(step.rows("nonlocal")) == 1000
    assert step.metrics["nonlocal_latency_ns_p99_9"] > 10 * step.metrics["local_latency_ns_p99"]


def test_the_servers_hold_what_was_inserted(steps):
    for name in ["memcached", "redis", "mix"]:
        assert steps[name].metrics["items"] == steps[name].metrics["inserts"] == 8
    redis = steps["redis"]
    assert len(redis.rows("snapshots")) == redis.metrics["snapshots"] > 0
    assert steps["mix"].metrics["snapshots"] == 0


def check_mappings(step):
    metrics = step.metrics
    predicted = 63 * MIB * (1 + (metrics["mappings_limit"] - metrics["mappings_start"]) // 2)
    assert (step.status, metrics["out_of_memory"]) == (0, 1)
    assert predicted - 2 * MIB <= metrics["filled_bytes"] <= predicted + 66 * MIB
    assert metrics["mappings_end"] >= metrics["mappings_limit"]
    assert int(step.text("limit")) - metrics["mappings_limit"] in (0, 1)


def test_memcached_runs_out_of_mappings_where_the_formula_says(steps):
    check_mappings(steps["mappings"])


def test_a_short_last_step_is_timed_but_is_no_latency(steps):
    step = steps["short"]
    whole, short = step.column("memcached", "latency_ns")
    assert short < whole / 2
    assert step.metrics["latency_ns_min"] == pytest.approx(whole, rel=0.001)
    assert step.metrics["elapsed_ns"] == pytest.approx(whole + short, abs=2)


def test_chains_are_followed_step_by_step(steps):
    # A step along 8 chains is at least 8 instructions, and a turn has 200 steps.
    assert 8 <= steps["memlat"].metrics["latency_ns_p50"] < 100
    step_ns = sum(steps["memlat"].column("memlat", "latency_ns"))
    assert steps["memlat"].metrics["elapsed_ns"] == pytest.approx(10_000 * step_ns, rel=0.125)
    assert steps["lock"].metrics["elapsed_ns"] > 200 * steps["lock"].metrics["turns"] == 4000
    assert steps["stream"].column("stream", "read_bytes") == [2 * MIB] * 10


def test_the_mix_is_in_thirds(steps):
    metrics = steps["mix"].metrics
    assert metrics["filled_bytes"] == metrics["hog_filled_bytes"] == 4 * MIB
    assert metrics["matmul_filled_bytes"] == metrics["matmul_rounds"] * 4 * MIB >= 8 * MIB


def test_any_command_reports_metrics_and_samples(steps):
    step = steps["tools"]
    assert (step.status, step.text("stdout"), step.text("stderr")) == (7, "own\n", "")
    assert step.text("metrics").startswith("big_bytes: 18446744073709551615\nratio: -2.5e3\n")
    assert step.metrics["elapsed_ns"] >= 0.2e9
    assert sorted(step.column("own", "n")) == [1, 2, 3, 4]
    assert [row["text"] for row in step.rows("own")] == ['007, "é"'] * 3 + [""]


def test_the_tools_name_mistakes_and_keep_nothing_of_them(steps):
    step = steps["mistakes"]
    causes = ['expected a number, not "3s"', "with no /", "did you mean redis?", "cannot run"]
    for cause, line in zip(causes, step.text("stderr").splitlines(), strict=True):
        assert cause in line
    assert step.status == 127
    assert sorted(path.name for path in step.folder.iterdir()) == ["status", "stderr", "stdout"]


def test_monitors_sample_in_target_time(steps):
    run = steps["run"]
    for name in MONITORS:
        times = sorted(set(run.column(name, "time_ns")))
        gaps = sorted(later - earlier for earlier, later in pairwise(times))
        assert gaps[len(gaps) // 2] == pytest.approx(250e6, rel=0.05)
    assert 320 * MIB < run.column("meminfo", "MemTotal")[0] < 384 * MIB
    assert run.column("psi", "cpu_some_us")[-1] > run.column("psi", "cpu_some_us")[0]

    zones = run.rows("buddyinfo")
    first = [zone for zone in zones if zone["time_ns"] == zones[0]["time_ns"]]
    assert [(zone["node"], zone["zone"]) for zone in first] == [("0", "DMA32")]
    free = sum(int(zone[f"order{n}"]) * 4096 << n for zone in first for n in range(11))
    assert free == pytest.approx(run.column("meminfo", "MemFree")[0], rel=0.02)


def test_a_failed_monitor_spares_the_run_and_a_killed_run_keeps_samples(zerosim):
    options = [*ALONE, "-m", "256M", *zerosim.quick, "--append", "psi=0"]
    monitors = ["--monitor", "psi", "--monitor", "vmstat:10ms"]
    with zerosim.start(*options, *monitors, "--", "sleep", "infinity") as (process, out):
        samples = out / "vmstat.csv"
        wait_until(lambda: samples.exists() and samples.read_text().count("\n") > 20)
        process.kill()
        stderr = process.stderr.read().decode()
    assert stderr.count("the psi monitor stops: the kernel needs CONFIG_PSI") == 1
    assert not (out / "psi.csv").exists()
    assert len(Step(out).column("vmstat", "pgfault")) >= 20


@pytest.mark.soak
def test_memcached_runs_out_of_mappings_at_every_limit(zerosim):
    spares = range(10, 18)
    steps = {"fail": "with_spare_mappings 4 fail"}
    steps |= {str(spare): f"with_spare_mappings {spare} stop" for spare in spares}
    steps = run_steps(zerosim, steps, "-m", "2G", *zerosim.quick)
    for spare in spares:
        check_mappings(steps[str(spare)])
    assert steps["fail"].status == 1
    assert "memcached is out of memory at insert" in steps["fail"].text("stderr")


@pytest.mark.soak
def test_boot_finds_the_stock_kernels_deferred_pages_and_huge_pages(zerosim):
    def boot(memory, append=""):
        options = ["-m", memory, "--append", f"initcall_debug log_buf_len=2M {append}"]
        step = run_steps(zerosim, {"boot": "0sim-workload boot"}, *options)["boot"]
        check_boot(step)
        return step.metrics

    small, large = boot("6G"), boot("9G", "hugepages=1024")
    assert large["struct_page_deferred_ns"] > 1.5 * small["struct_page_deferred_ns"] > 0
    assert large["hugetlb_ns"] > 2 * small["hugetlb_ns"]


@pytest.mark.soak
@pytest.mark.parametrize("name", ["churn", "hog:pin=on", "matmul", "mix", "redis"])
def test_a_workload_sizes_itself_to_fit(zerosim, name):
    options = ["-m", "1G", "--platform-memory", "768M", "--monitor", "meminfo:50ms"]
    run = zerosim.run(*options, *zerosim.quick, "--workload", name).ok()
    assert min(sample["MemAvailable"] for sample in run.samples("meminfo")) < GIB / 4
