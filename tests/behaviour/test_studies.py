"""The paper's studies in examples/, scaled down. Each gives its plots, and prints its finding."""

import json
import shutil
import subprocess
from collections import Counter

import pytest

from framework.checkout import ROOT
from framework.profiles import forecasts
from framework.results import cells, record
from framework.tools import rows
from framework.zerosim import GIB, MIB

STUDIES = ROOT / "examples/studies"
KERNELS = ["linux-6.1.deb", "linux-6.12.deb"]
HOUR = 3600


@pytest.fixture
def studies(zerosim):
    return shutil.copytree(STUDIES, zerosim.cwd / "studies")


def study(zerosim, studies, name, *plots):
    """Return each run's metrics, and the sweep's directory."""
    zerosim.output("sweep", studies / f"{name}-small.toml", "--out", name, timeout=3 * HOUR)
    zerosim.output("report", name)
    sweep = zerosim.cwd / name
    assert [plot for plot in plots if not list(sweep.glob(f"report/*{plot}*.svg"))] == []
    metrics = [record(cell)["metrics"] for cell in cells(sweep)]
    for cell, figures in zip(cells(sweep), metrics, strict=True):
        print(cell.name, figures)
    return metrics, sweep


def test_every_file_is_accepted(zerosim, studies):
    for name in KERNELS:
        (studies / name).touch()
    files = list(studies.glob("*.toml"))
    assert len(files) == 16
    for file in files:
        zerosim.output("sweep", "--check", file)


@pytest.mark.soak
def test_validation(zerosim, studies):
    lines = (studies / "validation-small.toml").read_text().splitlines()
    prepare = "\n".join(line.removeprefix("#   ") for line in lines if line.startswith("#   "))
    env = zerosim.env | {"PATH": f"{zerosim.program.parent}:{zerosim.env['PATH']}"}
    subprocess.run(["sh", "-ec", prepare], cwd=zerosim.cwd, env=env, check=True)
    metrics, _ = study(zerosim, studies, "validation", "rdtsc-tail", "touch-latency-against")
    assert len({run["gap_cycles_p50"] for run in metrics[:3]}) == 1
    for truth, *simulated in [metrics[3:6], metrics[6:]]:
        seen = [run["latency_ns_p50"] for run in simulated]
        assert seen == pytest.approx([truth["latency_ns_p50"]] * 2, rel=0.05)


@pytest.mark.soak
def test_memcached_fails_where_its_mappings_run_out(zerosim, studies):
    for run in study(zerosim, studies, "memcached-limit", "filled-bytes")[0]:
        heaps = 1 + (run["mappings_limit"] - run["mappings_start"]) // 2
        assert run["out_of_memory"] == 1
        assert run["filled_bytes"] == pytest.approx(heaps * 63 * MIB + 32 * MIB, abs=34 * MIB)


def most_in_small_pieces(cell):
    """The most free memory below the size of a huge page, until the programs begin to exit."""
    small = Counter()
    for row in rows(cell / "buddyinfo.csv"):
        small[int(row["time_ns"])] += sum(int(row[f"order{n}"]) << n for n in range(9)) * 4096
    end = max(small) - (max(small) - min(small)) // 5
    return max(size for time, size in small.items() if time < end)


@pytest.mark.soak
def test_only_the_mix_on_small_pages_fragments_memory(zerosim, studies):
    plots = [f"fragmentation-over-time-workload-{name}" for name in ["redis", "mix"]]
    metrics, sweep = study(zerosim, studies, "fragmentation", *plots)
    assert all(run["snapshots"] for run in metrics)
    *others, mixed = shares = [most_in_small_pieces(cell) / (2 * GIB) for cell in cells(sweep)]
    print(shares)
    assert max(others) < 0.02 < 0.04 < mixed


@pytest.mark.soak
def test_reclaim(zerosim, studies):
    (run,), _ = study(zerosim, studies, "reclaim", "available-memory", "memory-pressure")
    assert (run["idle_pages"] + run["direct_pages"]) * 4096 > run["filled_bytes"] / 2
    assert run["idle_ns_per_page"] > 0


@pytest.mark.soak
def test_struct_pages(zerosim, studies):
    metrics, _ = study(zerosim, studies, "struct-page", "struct-page-ns-against-size")
    small, medium, large = (run["struct_page_ns"] for run in metrics[::3])
    assert large - medium == pytest.approx(2 * (medium - small), rel=0.1)


@pytest.mark.soak
def test_compaction(zerosim, studies):
    (off, on), _ = study(zerosim, studies, "compaction", "churn-tail")
    assert (off["compactions"], on["compactions"] > 0) == (0, True)
    assert on["latency_ns_p50"] > 1.3 * off["latency_ns_p50"]


def download_kernel(series, path):
    search = ["apt-cache", "search", "--names-only", rf"^linux-image-{series}\..*[0-9]-amd64$"]
    names = subprocess.check_output(search, text=True).splitlines()
    if not names:
        pytest.skip(f"this machine's Debian has no Linux {series}")
    subprocess.run(["apt-get", "download", max(names).split()[0]], cwd=path.parent, check=True)
    next(path.parent.glob("linux-image-*.deb")).rename(path)


@pytest.mark.soak
def test_hugetlb_differs_between_two_kernels_and_not_within_one(zerosim, studies):
    for series, name in zip([r"6\.1", r"6\.12"], KERNELS, strict=True):
        download_kernel(series, studies / name)
    (studies / "again.deb").symlink_to(KERNELS[1])
    file = studies / "hugetlb-small.toml"
    file.write_text(file.read_text().replace('.deb"]', '.deb", "again.deb"]'))
    _, sweep = study(zerosim, studies, "hugetlb", "boot-ns")

    def compare(a, b):
        for side, name in [("a", a), ("b", b)]:
            shutil.rmtree(zerosim.cwd / side, ignore_errors=True)
            for cell in sweep.glob(f"{name}-*"):
                shutil.copytree(cell, zerosim.cwd / side / cell.name)
        print(zerosim.output("compare", "a", "b"))
        both = json.loads(zerosim.output("compare", "a", "b", "--format=json", "--metric=boot_ns"))
        return both["comparisons"][0]["rows"][0]

    row = compare(*KERNELS)
    assert (row["verdict"], row["change"] < 0) == ("different", True)
    assert compare(KERNELS[1], "again.deb")["verdict"] == "no-detectable-difference"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("over", "function", "exponents"),
    [("memory", "early_pfn_to_nid", (1, 0)), ("cpus", "cpuhp_ap_sync_alive", (0, 2))],
)
def test_two_kernels_scale_differently(zerosim, studies, over, function, exponents):
    download_kernel(r"6\.1", studies / KERNELS[0])
    _, sweep = study(zerosim, studies, f"kernels-{over}")
    print(zerosim.output("scale", sweep))
    _, newer = forecasts(zerosim.output("scale", sweep, "--format", "json"))
    (found,) = (each for each in newer["differences"] if each["name"] == function)
    assert (found["baseline_exponent"] or 0, found["exponent"] or 0) == exponents
