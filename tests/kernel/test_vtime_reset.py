"""Linux on four vCPUs, under a QEMU that is stopped, signalled and reset.

A reset ends a run of 0sim, so this starts the platform's QEMU by itself.
"""

import re
from pathlib import Path

import pytest

from framework import bare

pytestmark = pytest.mark.soak

SEC = 1_000_000_000
QEMU = """
/usr/bin/qemu-system-x86_64 -accel kvm -machine q35,smm=off,hpet=off,pit=off -smp 4 -m 256M
-cpu host,svm=off,tsc-deadline=on -nodefaults -display none -serial stdio
-kernel /proc/self/fd/10 -initrd /proc/self/fd/11
-append "console=ttyS0 loglevel=5 tsc=reliable clocksource=tsc pmtmr=0 mitigations=off"
"""


@pytest.mark.parametrize("is_virtual", [True, False], ids=["virtual", "host"])
def test_resets_offlining_stops_and_signals_leave_no_gap(
    platform_kernel, lib, tmp_path, is_virtual
):
    sources, cflags = [Path(__file__).with_name("vtime_reset.c")], ["-D_GNU_SOURCE"]
    inner = bare.build_init(sources, tmp_path / "inner", cflags)
    outer = bare.build_init(sources, tmp_path / "outer", cflags, [inner, lib / "platform/bzImage"])
    root = f"if=virtio,format=raw,readonly=on,file={lib}/platform/root.squashfs"
    console = bare.boot_qemu(
        platform_kernel,
        outer,
        memory="1G",
        icount=True,
        append=f"tsc=reliable kvm.vtime_force={is_virtual:d} -- {' '.join(QEMU.split())}",
        extra_args=["-drive", root],
        timeout=1200,
    )
    print(console)
    boots = re.findall(r"@ cpus (\d+) longest_ns (\d+)$", console, re.MULTILINE)
    assert [int(cpus) for cpus, _ in boots] == [4] * 3
    if is_virtual:
        assert max(int(longest) for _, longest in boots) < SEC / 2
        assert not re.search(r"rcu.*stall|Call Trace", console)
    else:
        assert min(int(longest) for _, longest in boots) > 60 * SEC
