"""kvm-unit-tests' checks of the APIC, the TSC and exits, on virtual time.

They are not part of this project. $ZEROSIM_TEST_KVM_UNIT_TESTS names a built tree of them.
"""

import os
import re
from pathlib import Path

import pytest

from framework import bare, image

pytestmark = pytest.mark.machines

EXITS = [
    "cpuid",
    "vmcall",
    "inl_from_pmtimer",
    "ipi",
    "ipi_halt",
    "tscdeadline",
    "tscdeadline_immed",
]
# Each one's program, vCPUs, CPU features and argument.
CASES = {
    "x2apic": ("apic", 2, "+x2apic", ""),
    "xapic": ("apic", 2, "-x2apic", ""),
    "tsc": ("tsc", 1, "+x2apic", ""),
    "tsc_adjust": ("tsc_adjust", 1, "+x2apic", ""),
    **{f"vmexit_{name}": ("vmexit", 1 + ("ipi" in name), "+x2apic", name) for name in EXITS},
}
# The kernel's command line sets the variables.
JOB = """
echo "@ forced $(cat /sys/module/kvm/parameters/vtime_force)"
qemu-system-x86_64 -nodefaults -no-reboot -display none -serial stdio -accel kvm \
    -device pc-testdev -device isa-debug-exit,iobase=0xf4,iosize=4 -smp "$vcpus" \
    -cpu "host,-svm,+tsc-deadline,$features" -kernel "/$program.flat" -append "$argument" ||
    echo "@ status $?"
"""
# QEMU's exit device turns a test's status N into 2N + 1.
PASSED = "@ status 1\n"


@pytest.fixture(scope="module")
def root(lib, tmp_path_factory):
    tree = os.environ.get("ZEROSIM_TEST_KVM_UNIT_TESTS")
    if not tree:
        pytest.skip("ZEROSIM_TEST_KVM_UNIT_TESTS does not name a built tree of kvm-unit-tests")
    files = {f"{name}.flat": Path(tree, f"x86/{name}.flat") for name, *_ in CASES.values()}
    return image.build(tmp_path_factory.mktemp("kvm-unit-tests"), lib, JOB, files)


@pytest.mark.parametrize(("flat", "vcpus", "features", "argument"), CASES.values(), ids=CASES)
def test_it_passes(platform_kernel, root, flat, vcpus, features, argument):
    append = "root=/dev/vda init=/init tsc=reliable no_timer_check kvm.vtime_force=1"
    append += f" program={flat} vcpus={vcpus} features={features} argument={argument}"
    drive = ["-drive", f"if=virtio,format=raw,readonly=on,file={root}"]
    # Not by counting instructions: vmexit repeats until its exits have leaked 2^30 cycles.
    console = bare.boot_qemu(
        platform_kernel, None, memory="1G", append=append, extra_args=drive, timeout=3600
    )
    print(console)
    assert "@ forced Y" in console
    assert PASSED in console
    assert re.search(rf"^{argument} \d+" if argument else "^PASS", console, re.MULTILINE)
    assert "Call Trace" not in console
