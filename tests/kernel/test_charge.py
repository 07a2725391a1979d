"""Time that is charged for events, with KVM's tracepoint for CPUID as the event.

The usual kernel has no tracepoints: without jump labels, each would add to every exit. So these run
on the others. The emulator counts instructions, and the control charges nothing for an event.
"""

import errno
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from framework import bare
from kernel.test_vtime import CFLAGS, MSEC, USEC

pytestmark = pytest.mark.soak

SOURCES = [Path(__file__).parent / name for name in ["charge/charge.c", "vtime/vm.c"]]
CHARGED = 2000 * 100 * USEC
QUANTUM = MSEC


@pytest.fixture(scope="module", params=["distribution_kernel", "debug_kernel"])
def boot(request, tmp_path_factory):
    kernel = request.getfixturevalue(request.param)
    modules = bare.kvm_modules(kernel) if (kernel.parent / "lib").exists() else []
    initramfs = bare.build_init(SOURCES, tmp_path_factory.mktemp("charge"), CFLAGS, modules)
    append = " ".join(["tsc=reliable --", *(module.name for module in modules)])
    console = bare.boot_qemu(
        kernel, initramfs, memory="1G", icount=True, append=append, timeout=900
    )
    print(console)
    assert "Call Trace" not in console
    arms = {"slow": {}, "control": {}, "errno": {}}
    for arm, name, value in re.findall(r"^@ (\w+)\.(\S+) (-?\d+)$", console, re.MULTILINE):
        arms[arm][name] = int(value)
    return SimpleNamespace(**arms, added=lambda name: arms["slow"][name] - arms["control"][name])


@pytest.mark.parametrize("end", ["cpuids", "forced_epoch", "ipi", "halt", "channel"])
def test_each_event_adds_its_price_however_the_epoch_ends(boot, end):
    assert boot.added(f"{end}_ns") == pytest.approx(CHARGED, rel=0.01)
    assert boot.control[f"{end}_ns"] < CHARGED / 50


def test_nothing_is_charged_within_the_shortest_epoch(boot):
    assert abs(boot.added("unsettled_ns")) < 10 * USEC


def test_a_charge_takes_the_platform_next_to_no_time(boot):
    assert boot.added("host_ns") < CHARGED / 20


def test_a_loop_that_raises_no_event_is_unchanged(boot):
    assert boot.slow["loop_ns"] == pytest.approx(boot.control["loop_ns"], rel=0.001)


def test_a_large_charge_keeps_the_bound_on_drift(boot):
    assert boot.added("watched_ns") == pytest.approx(20 * QUANTUM, rel=0.01)
    assert max(abs(boot.slow["lead_ns"]), boot.slow["peak_skew_ns"]) < 1.1 * QUANTUM


def test_vcpus_share_the_bandwidth(boot):
    assert boot.added("shared_channel_ns") == pytest.approx(2 * CHARGED, rel=0.01)


def test_what_could_not_be_charged_is_refused(boot):
    assert boot.errno == {
        "good": 0,
        "long_epoch": errno.EINVAL,
        "many_events": errno.EINVAL,
        "software_event": errno.EINVAL,
        "no_counters": errno.ENODEV,
        "attached": errno.EEXIST,
        "sleep_before_run": errno.EAGAIN,
        "sleep_after_run": errno.EAGAIN,
    }
