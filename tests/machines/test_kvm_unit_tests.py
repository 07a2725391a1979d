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
JOB = """
run() {
    echo "@ begin $1"
    qemu-system-x86_64 -nodefaults -no-reboot -display none -serial stdio -accel kvm \
        -device pc-testdev -device isa-debug-exit,iobase=0xf4,iosize=4 \
        -cpu "host,-svm,-vmx,+tsc-deadline,$4" -smp "$3" -kernel "/$2.flat" -append "$5" ||
        echo "@ status $?"
}
echo "@ forced $(cat /sys/module/kvm/parameters/vtime_force)"
"""
# QEMU's exit device turns a test's status N into 2N + 1.
PASSED = 1


@pytest.fixture(scope="module")
def console(platform_kernel, lib, tmp_path_factory):
    tree = os.environ.get("ZEROSIM_TEST_KVM_UNIT_TESTS")
    if not tree:
        pytest.skip("ZEROSIM_TEST_KVM_UNIT_TESTS does not name a built tree of kvm-unit-tests")
    files = {f"{name}.flat": Path(tree, f"x86/{name}.flat") for name, *_ in CASES.values()}
    runs = [f"run {name} {' '.join(map(str, case))}\n" for name, case in CASES.items()]
    root = image.build(tmp_path_factory.mktemp("kut"), lib, JOB + "".join(runs), files)
    console = bare.boot_qemu(
        platform_kernel,
        None,
        memory="1G",
        icount=True,
        append="root=/dev/vda init=/init tsc=reliable kvm.vtime_force=1",
        extra_args=["-drive", f"if=virtio,format=raw,readonly=on,file={root}"],
        timeout=3600,
    )
    print(console)
    assert "@ forced Y" in console
    assert "Call Trace" not in console
    return console


@pytest.mark.parametrize("name", CASES)
def test_it_passes(console, name):
    output, status = re.search(rf"@ begin {name}\n(.*?)@ status (\d+)", console, re.DOTALL).groups()
    assert int(status) == PASSED, output
    program, *_, argument = CASES[name]
    assert re.search(rf"^{argument} \d+" if program == "vmexit" else "^PASS", output, re.M), output
