"""Linux's own KVM selftests on emulated SVM: unpatched, patched, and all on virtual time."""

import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

from framework import bare
from framework.checkout import ROOT

pytestmark = pytest.mark.soak

PASS = 0
# Benchmarks and stresses, which take an emulator hours.
TOO_SLOW = re.compile(
    "perf_test|stress_test|max_guest_memory|hardware_disable|nx_huge_pages|rseq|^dirty_log_test"
)
# Every test offers its guest all the features that KVM has, and virtual time refuses nesting.
FORCED = "kvm=vtime_force=1 kvm-amd=nested=0"
TSC_AND_APIC = ["tsc_msrs_test", "apic_bus_clock_test", "xapic_ipi_test", "xapic_state_test"]


def statuses(kernel, programs, folder, append=""):
    files = [*bare.kvm_modules(kernel), *programs]
    (folder / "list").write_text("".join(f"{file.name}\n" for file in files))
    source = Path(__file__).with_name("kvm_init.c")
    initramfs = bare.build_init([source], folder, programs=[folder / "list", *files])
    console = bare.boot_qemu(
        kernel, initramfs, memory="4G", append=f"tsc=reliable {append}", timeout=3 * 3600
    )
    print(console)
    found = re.findall(r"^@ (\S+) (-?\d+)$", console, re.MULTILINE)
    assert len(found) == len(programs)
    assert "vtime" not in "".join(re.findall("WARNING: .*", console))
    return {name: int(status) for name, status in found}


@pytest.fixture(scope="module")
def programs(selftests):
    return sorted(path for path in (selftests / "kvm").iterdir() if not TOO_SLOW.search(path.name))


@pytest.fixture(scope="module")
def ours(distribution_kernel, programs, tmp_path_factory):
    return statuses(distribution_kernel, programs, tmp_path_factory.mktemp("ours"))


def test_the_series_breaks_no_test(ours, distribution_kernel, unpatched_kernel, programs, tmp_path):
    """A test that Linux passes must pass with the series too.

    Some compare clocks or have a time limit, and so fail now and then on a busy machine. So the
    patched kernel gets three tries. The unpatched kernel's passes are never taken back.
    """
    patched, unpatched = dict(ours), statuses(unpatched_kernel, programs, tmp_path)

    def broken():
        return [path for path in programs if unpatched[path.name] == PASS != patched[path.name]]

    for _ in range(2):
        if broken():
            patched |= statuses(distribution_kernel, broken(), tmp_path)
    assert broken() == []
    assert list(unpatched.values()).count(PASS) > 30


def test_tsc_and_apic_tests_pass_on_virtual_time(ours, distribution_kernel, programs, tmp_path):
    forced = statuses(distribution_kernel, programs, tmp_path, FORCED)
    assert {name: forced[name] for name in TSC_AND_APIC} == dict.fromkeys(TSC_AND_APIC, PASS)
    differ = {name for name in ours if ours[name] == PASS and forced[name] != PASS}
    section = (ROOT / "docs/time.md").read_text().split("## Linux's selftests")[1]
    documented = re.findall(r"`([\w*]+)`", "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE)))
    assert [name for name in differ if not any(fnmatch(name, glob) for glob in documented)] == []
    assert [glob for glob in documented if not any(fnmatch(name, glob) for name in differ)] == []
