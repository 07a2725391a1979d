"""The pager, on this machine's own userfaultfd."""

import re
import subprocess

import pytest

from framework import tools
from framework.checkout import ROOT
from framework.zerosim import MIB

DRAM = 8 * MIB
# The program's code, stacks and C library, and its record of what it wrote.
UNPAGED = 3 * MIB
SCAN = ("mmapbench", "--size=32M", "--work=128M", "label", "1")


@pytest.fixture(scope="module")
def paged(build):
    return build("paged.c")


@pytest.fixture
def launch(lib, tmp_path):
    path = f"{lib}/guest/extmem/bin:/usr/bin:/bin"
    return lambda *command, **variables: tools.run(tmp_path, *command, PATH=path, **variables)


@pytest.fixture
def extmem(launch):
    def extmem(spec, *command):
        done = launch("0sim-extmem", f"dram={DRAM},swap=.,{spec}", "--", *command)
        if "userfaultfd is not available" in done.stderr:
            pytest.skip(done.stderr)
        return done

    return extmem


@pytest.mark.parametrize("library", ["extmem/lib/libextmem.so", "nvmemul/lib/libnvmemul.so"])
def test_a_library_for_the_users_programs_needs_no_glibc_after_2_34(lib, library):
    symbols = subprocess.check_output(["objdump", "-T", lib / "guest" / library], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 34


@pytest.mark.parametrize("policy", ["lru", "sequential", "graph"])
def test_threads_keep_their_data_in_an_eighth_of_the_memory(extmem, paged, policy):
    done = extmem(f"policy={policy}", paged, "threads").ok()
    assert done.printed["peak_bytes"] < DRAM + UNPAGED
    assert done.metrics["extmem_peak_resident_bytes"] <= DRAM
    assert done.metrics["extmem_read_bytes"] > 8 * DRAM


def test_a_private_mapping_of_dev_zero_is_paged_too(extmem, paged):
    done = extmem("policy=lru", "env", "FROM_DEV_ZERO=1", paged, "remap").ok()
    assert done.metrics["extmem_read_bytes"] > 4 * DRAM


def test_a_file_can_be_mapped_over_paged_memory(extmem, paged):
    assert extmem("policy=lru", paged, "overlay").ok().metrics["extmem_read_bytes"] > DRAM


def test_without_the_pager_it_takes_all(launch, paged):
    assert launch(paged, "threads").ok().printed["peak_bytes"] > 8 * DRAM


@pytest.mark.parametrize(
    "use", ["remap", "unmap", "dontneed", "protect", "calls", "direct", "allocate"]
)
def test_evicted_pages_are_ordinary_memory(extmem, paged, use):
    done = extmem("", paged, use).ok()
    assert (done.stderr, done.printed["peak_bytes"] < DRAM + UNPAGED) == ("", True)


def test_a_child_pages_its_own_memory_and_is_refused_its_parents(extmem, paged):
    done = extmem("", paged, "forks").ok()
    assert re.findall(r"child: (\d+)", done.stdout) == [str(71 << 8), "0"]
    assert "a forked child used its parent's paged memory" in done.stderr


def test_full_swap_ends_the_program(extmem, paged):
    done = extmem("disk=16M", paged)
    assert (done.status, done.stdout) == (71, "")
    assert "swap is full" in done.stderr


def test_the_originals_variables_work_and_no_device_is_picked(extmem, launch, lib, paged):
    extmem("", "true")
    preload = {"LD_PRELOAD": f"{lib}/guest/extmem/lib/libextmem.so", "DRAMSIZE": str(DRAM)}
    done = launch(paged, **preload, SWAPDIR=".", DISKSIZE=str(128 * MIB)).ok()
    assert done.printed["peak_bytes"] < DRAM + UNPAGED
    done = launch(paged, **preload)
    assert (done.status, "SWAPDIR is not set" in done.stderr) == (2, True)


def test_mistakes_are_named(launch, lib):
    for spec, program, message in [
        ("dram=8M", "true", "swap=PATH is missing"),
        ("dram=1K,swap=.", "true", "not from 2M to 15T"),
        ("dram=8M,swap=absent", "true", "cannot use absent"),
        ("dram=8M,swap=.,policy=mru", "true", "no policy is called 'mru'"),
        ("dram=8M,swap=.", lib / "guest/libexec/0sim-workload", "statically linked"),
    ]:
        done = launch("0sim-extmem", spec, "--", program)
        assert (done.status, message in done.stderr) == (2, True), done.stderr


def test_the_manuals_policy_suits_a_loop_better_than_lru(extmem, build, lib, tmp_path):
    (code,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/extmem.md").read_text(), re.DOTALL)
    (tmp_path / "mru.c").write_text(code)
    own = build(tmp_path / "mru.c", "-shared", "-fPIC", f"-I{lib}/guest/extmem/include")

    def faults(policy):
        return extmem(f"policy={policy}", *SCAN, *"0000").ok().metrics["extmem_disk_faults"]

    lru = faults("lru")
    assert faults(own) < 0.85 * lru
    assert faults("sequential") < lru / 10


def test_mmapbench_has_the_originals_columns(extmem):
    header, *rows = extmem("", *SCAN, *"2001").ok().stdout.splitlines()
    assert header == "dev,seq,hint,threads,time,workGB,tlb,readGB,CPUwork, Updates"
    assert rows[0].startswith("label,2,0,1,")
    assert sum(int(row.split(",")[-1]) for row in rows) == 128 * MIB


def test_the_graph_policy_reads_less_for_the_same_ranks(extmem, launch):
    command = ("pagerank", "--size=16M", "--iterations=5")
    expected, read = launch(*command).ok().printed["checksum"], {}
    for policy in ["sequential", "graph"]:
        done = extmem(f"policy={policy},threshold=1M", *command).ok()
        assert done.printed["checksum"] == expected
        read[policy] = done.metrics["extmem_read_bytes"]
    assert read["graph"] < 0.8 * read["sequential"]
