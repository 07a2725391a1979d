"""Slow disks, and what of slow memory needs no counters. tests/kernel has the charges."""

import json
import subprocess
from pathlib import Path

import pytest

from framework.checkout import published
from framework.zerosim import MIB, SMALL, Zerosim

EXACT = ("--engine", "exact", *SMALL, "--append", "quiet nokaslr", "--scratch-disk", "64M")
FIO = """
fio --output-format=json --filename=/dev/vda --direct=1 --ioengine=libaio --stonewall \
    --name=small --rw=randread --bs=4k --number_ios=300 \
    --name=large --rw=read --bs=4M --size=64M --iomem=mmap \
    --name=deep --rw=randread --bs=4k --number_ios=640 --iodepth=8 \
    --name=deeper --rw=randread --bs=4k --number_ios=640 --iodepth=32
"""


def build_user(lib, folder):
    """As the manual says to, but for where the library is outside a target."""
    library, program = lib / "guest/nvmemul", folder / "slow"
    options = [f"-I{library}/include", f"-L{library}/lib", "-Wl,-rpath,/run/0sim/guest/nvmemul/lib"]
    source = Path(__file__).with_name("slow.c")
    subprocess.run(["cc", "-O2", "-Wall", "-o", program, source, *options, "-lnvmemul"], check=True)
    return program


def test_a_disk_and_a_flush_take_what_they_are_told_to(zerosim, lib):
    command = (*zerosim.quick, "--", build_user(lib, zerosim.cwd))
    control = zerosim.run(*EXACT, "--slow-disk", "latency=0s", *command).ok()
    slow = ("--slow-disk", "latency=100us", "--slow-memory", "write=20us")
    run = zerosim.run(*EXACT, *slow, *command).ok()
    # Linux's own work comes on top, but for the part that it does while the request is under way.
    own_ns = control.metrics["small_read_ns"]
    assert own_ns < 20_000
    assert 100_000 < run.metrics["small_read_ns"] < 110_000 + own_ns
    assert run.metrics["flush_ns"] == pytest.approx(20_000, rel=0.05)
    assert control.metrics["flush_ns"] < 1000
    assert run.result["slow_disk"] == {"latency_s": 0.0001, "bytes_per_s": None}
    assert control.result["slow_memory"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--slow-memory read=1us", "it needs performance counters, and the tcg engine has none"),
        ("--slow-memory bandwidth=1G --slow-event misses=r1", "needs performance counters"),
        ("--slow-memory size=1G,write=1us", "a slow tier needs two NUMA nodes"),
        ("--slow-memory size=16G,write=1us", "a slow tier of 16G cannot work"),
        ("--slow-memory write=1us --clock host", "needs the virtual clock"),
        ("--slow-memory read=1us --slow-event hits=kvm:kvm_exit", "no --slow-event counts misses"),
        ("--slow-disk latency=1ms", "--scratch-disk"),
        ("--quartz absent.ini", "absent.ini: No such file"),
    ],
)
def test_what_would_run_undelayed_is_refused(zerosim, options, message):
    assert message in zerosim.refusal("run", "--engine", "tcg", *options.split(), "--", "true")


def test_a_file_of_quartzs_is_read_as_windows_would_save_it(zerosim):
    path = zerosim.cwd / "nvmemul.ini"
    text = "# Only pflush\nLatency : {\n  WRITE = 700 ;\n};\ndebug: { level = 1; };\n"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    plan = zerosim.output("run", "--dry-run", "--quartz", path.name)
    assert "nvmemul.ini: from line 5, no meaning here: debug.level" in plan
    path.write_text(text.replace("700", "fast"))
    assert "nvmemul.ini: line 3: " in zerosim.refusal("run", "--quartz", path.name)


def test_a_file_of_quartzs_with_latency_and_bandwidth_loads(zerosim):
    (zerosim.cwd / "q.ini").write_text(
        "latency: { enable = true; inject_delay = true; read = 400; calibration = false; };\n"
        'bandwidth: { enable = true; model = "/tmp/model"; read = 2000; write = 2000; };\n'
    )
    options = ["--engine", "tcg", "--quartz", "q.ini", "--dry-run"]
    plan = zerosim.output("run", *options, "--slow-event", "misses=kvm:kvm_cpuid")
    assert "no meaning here: latency.calibration" in plan
    assert "it needs performance counters" in zerosim.refusal("run", *options)


@pytest.mark.parametrize("name", ["nvmemul.ini", "nvmemul-bandwidth.ini"])
def test_quartzs_own_files_load(zerosim, name):
    options = ["--engine", "tcg", "--slow-event", "misses=kvm:kvm_cpuid"]
    plan = zerosim.output("run", "--dry-run", *options, "--quartz", published("quartz") / name)
    assert "no meaning here: latency.calibration" in plan


@pytest.mark.soak
def test_an_event_that_the_platform_lacks_ends_the_run(zerosim):
    slow = ("--slow-memory", "read=1us", "--slow-event", "misses=kvm:kvm_cpuid")
    run = zerosim.run(*SMALL, *slow, "--", "true").ended("simulator-error", 125)
    assert ("needs a tracepoint" in run.stderr, run.console) == (True, "")


def fio(zerosim, model):
    # At a depth of 1, pinning small pages would add a 15th to each large read, as on a real disk.
    options = [*EXACT, *zerosim.quick, "--thp=always", "--slow-disk", model]
    run = zerosim.run(*options, "--", "sh", "-c", FIO).ok()
    jobs = {job["jobname"]: job["read"] for job in json.loads(run.stdout)["jobs"]}
    latencies = {name: job["lat_ns"]["mean"] for name, job in jobs.items()}
    print(model, latencies, run.result["time"])
    return latencies


def make_the_run_stutter(zerosim):
    """A scratch disk is served by the run, which from now on is stopped for most of the time."""
    stutter = "while kill -STOP $$; do sleep 0.02; kill -CONT $$; sleep 0.005; done"
    zerosim.wrapper = ["sh", "-c", f'({stutter}) >/dev/null 2>&1 & exec "$@"', "sh"]


@pytest.fixture(scope="module")
def instant(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("instant")) as zerosim:
        return fio(zerosim, "latency=0s")


@pytest.mark.soak
@pytest.mark.parametrize("stutters", [False, True], ids=["usual", "stuttering"])
def test_fio_sees_the_model_and_not_the_platforms_disk(zerosim, instant, stutters):
    if stutters:
        make_the_run_stutter(zerosim)
    late = fio(zerosim, "latency=100us")
    assert late["small"] - instant["small"] == pytest.approx(100_000, rel=0.05)
    narrow = fio(zerosim, "bandwidth=500M")
    assert 4 * MIB / narrow["large"] * 1e9 == pytest.approx(500 * MIB, rel=0.05)
    assert instant["large"] < narrow["large"] / 10
