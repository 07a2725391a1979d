"""The policies as options of `0sim run`, and the example sweeps."""

import shutil

import pytest

from framework import tools
from framework.checkout import ROOT
from framework.results import cells, record
from framework.zerosim import ALONE, MIB

EXAMPLES = ROOT / "examples/policies"
HOUR = 3600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cbmm absent.csv", "absent.csv: No such file"),
        ("--cbmm /etc/passwd", "line 1, column 1: "),
        ("--fragment 101", "from 0 to 100"),
        ("--extmem dram=1G", "swap=PATH is missing"),
        ("--extmem dram=1G,swap=/dev/vda", "needs --scratch-disk"),
        ("--extmem DRAM=17G,swap=.", "dram=17G: expected 2M to 16G"),
        ("--extmem dram=1G,swap=.,policy=lur", "did you mean lru?"),
        ("--extmem dram=1G,swap=. --workload touch", "cannot be used with"),
        ("--memory-limit 1G", "--scratch-disk"),
    ],
)
def test_a_mistake_is_refused_before_a_boot(zerosim, options, message):
    assert message in zerosim.refusal("run", *options.split())


def test_the_examples_are_accepted(zerosim):
    files = list(EXAMPLES.glob("*.toml"))
    assert [zerosim.call("sweep", "--check", file).returncode for file in files] == [0] * 4


def test_a_profile_gets_huge_pages_only_while_some_are_free(zerosim):
    def huge_percent(fragment):
        options = ["--cbmm", EXAMPLES / "huge.csv", "--huge-usage=10ms", "--fragment", fragment]
        target = [*ALONE, "-m", "384M", *zerosim.quick, "--workload=thp:size=128M,passes=1"]
        return zerosim.run(*options, *target).ok().result["metrics"]["huge_percent"]

    assert (huge_percent("0") > 90, huge_percent("100") < 40) == (True, True)


@pytest.mark.parametrize("pager", ["--extmem=dram=8M,swap=/dev/vda", "--memory-limit=8M"])
def test_a_command_pages_to_the_scratch_disk(zerosim, pager):
    target = [*ALONE, "-m", "256M", *zerosim.quick, "--scratch-disk=64M", "--monitor=vmstat", pager]
    run = zerosim.run(*target, "--", "mmapbench", "--size=16M", "--work=16M", "-", *"10000").ok()
    assert run.samples("vmstat")[-1]["pgpgin"] << 10 >= 8 * MIB


def sweep(zerosim, name):
    folder = shutil.copytree(EXAMPLES, zerosim.cwd / "examples")
    zerosim.call("sweep", folder / f"{name}-small.toml", "--out", name, timeout=3 * HOUR)
    zerosim.output("report", name)
    return finished(zerosim.cwd / name)


def finished(folder):
    """The metrics of each run. Now and then, Linux kills a program that it could have swapped."""
    found = {}
    for cell in cells(folder):
        name, result = cell.name.rsplit("-", 2)[0], record(cell)
        print(name, result["outcome"], result["metrics"])
        if not (name.endswith("-linux") and result["outcome"] == "oom"):
            assert result["outcome"] == "ok", result["message"]
            found[name] = result["metrics"]
    return found


@pytest.mark.soak
def test_cbmm_has_a_shorter_tail_than_direct_compaction(zerosim):
    runs = sweep(zerosim, "cbmm")
    assert runs["100-cbmm"]["fault_ns_p99_9"] < runs["100-always"]["fault_ns_p99_9"]
    assert runs["100-always"]["faults_compaction"] > runs["100-cbmm"]["faults_compaction"] == 0
    assert runs["0-cbmm"]["faults_zeroing"] > runs["0-never"]["faults_huge"] == 0
    assert runs["0-cbmm"]["huge_percent"] > 90
    for plot in ["faults-tail-distribution", "huge-pages"]:
        assert list(zerosim.cwd.glob(f"cbmm/report/*{plot}*.svg"))


@pytest.mark.soak
def test_extmem_beside_linux(zerosim):
    runs = sweep(zerosim, "extmem")
    assert len(runs) >= 10
    assert min(run["disk_read_bytes"] for run in runs.values()) > 0
    assert len({run["checksum"] for run in runs.values() if "checksum" in run}) == 1


@pytest.mark.soak
def test_the_patch_zeroes_huge_pages_before_their_faults(zerosim, prezero_kernel, build):
    paged = build("paged.c")
    script = """
        0sim-workload thp:size=8M >/dev/null; sleep 1
        0sim-metric ready $(cat /sys/module/prezero/parameters/ready)
        0sim-workload thp:size=64M >/dev/null
        echo never >/sys/kernel/mm/transparent_hugepage/enabled
        0sim-workload touch:size=440M,write=counter >/dev/null
        echo always >/sys/kernel/mm/transparent_hugepage/enabled; sleep 1
        "$0" dontneed
    """

    def run(most):
        options = ["-m", "512M", "--kernel", prezero_kernel, "--append", f"prezero.most={most}"]
        done = zerosim.run(*ALONE, *options, "--thp=always", "--", "sh", "-ec", script, paged).ok()
        steps = sorted(int(row["latency_ns"]) for row in tools.rows(done.out / "thp.csv"))
        return done.result["metrics"]["ready"], steps[len(steps) // 2]

    (none, plain), (ready, quick) = run(0), run(128)
    print(f"{ready=} {plain=} {quick=}")
    assert (none, ready >= 32, quick < plain / 10) == (0, True, True)
