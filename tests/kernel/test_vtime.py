"""Virtual time, as small guests see it on emulated SVM and VMX.

vtime/ is a program that takes each measurement twice: on virtual time and, as the control, on host
time. Both emulators advance the TSC by one for each instruction, so cycles are instructions and no
result depends on how busy this machine is.
"""

import errno
import re
from collections import namedtuple
from pathlib import Path

import pytest

from framework import bare

SOURCES = sorted((Path(__file__).parent / "vtime").glob("*.c"))
# The program's own functions run as guests, with interrupts but without an FPU or thread storage.
CFLAGS = [
    *("-D_GNU_SOURCE", "-pthread", "-fno-pie", "-no-pie"),
    *("-mno-red-zone", "-mgeneral-regs-only", "-fno-stack-protector"),
]

USEC = 1_000
MSEC = 1_000_000
SEC = 1_000_000_000
DELAY = 50 * MSEC  # How long the program stalls a guest.
FEW_EXITS = 5 * USEC  # More than a few exits leak, on either emulator.
MODES = ["oneshot", "periodic", "deadline"]

Boot = namedtuple("Boot", "machine console virtual host")

MACHINES = {
    "svm": lambda *images: bare.boot_qemu(*images, icount=True, append="tsc=reliable"),
    "svm-unstable-tsc": lambda *images: bare.boot_qemu(*images, icount=True, append="tsc=unstable"),
    "vmx": bare.boot_bochs,
}


@pytest.fixture(scope="module")
def initramfs(tmp_path_factory, program):
    return bare.build_init(SOURCES, tmp_path_factory.mktemp("vtime"), CFLAGS, [program])


@pytest.fixture(scope="module", params=MACHINES)
def boot(request, platform_kernel, initramfs):
    console = MACHINES[request.param](platform_kernel, initramfs)
    arms = {"virtual": {}, "host": {}}
    for arm, name, value in re.findall(r"^@ (\w+)\.(\S+) (-?\d+)$", console, re.MULTILINE):
        arms[arm][name] = int(value)
    print(console)
    return Boot(request.param, console, **arms)


def test_kernel_does_not_warn(boot):
    assert "Call Trace" not in boot.console


@pytest.mark.soak
@pytest.mark.parametrize("machine", [{"icount": True}, {"cpus": 3}], ids=["exact", "two-cpus"])
def test_debug_kernel_does_not_warn_and_has_tracepoints(debug_kernel, initramfs, machine):
    events = [f"kvm_vtime_{name}" for name in ["run", "state", "irq", "alarm", "idle"]]
    append = "tsc=reliable trace_event=" + ",".join(events)
    console = bare.boot_qemu(
        debug_kernel, initramfs, memory="1G", append=append, timeout=1200, **machine
    )
    assert "Call Trace" not in console, console
    assert "@ virtual.errno.bind_used_clock" in console
    assert set(re.findall(r"^@ virtual\.traced\.(\w+) ", console, re.MULTILINE)) == set(events)


@pytest.mark.parametrize("name", ["cpuid_cycles", "first_touch_cycles"])
def test_exit_costs_few_instructions(boot, name):
    assert boot.virtual["no_exit_cycles"] == boot.host["no_exit_cycles"]
    assert boot.virtual["no_exit_cycles"] < boot.virtual[name] < 100
    assert boot.host[name] > 300


@pytest.mark.parametrize(
    "name",
    [
        "delay_ns",
        "slow_fault_ns",
        "host_write_to_rdtsc_ns",
        "kvmclock_to_get_clock_ns",
        "set_clock_to_get_clock_ns",
        "set_clock_to_kvmclock_ns",
        "count_in_delay_ns",
        "restored_countdown_late_ns",
    ],
)
def test_host_delay_is_hidden(boot, name):
    assert 0 <= boot.virtual[name] < FEW_EXITS
    assert boot.host[name] > 0.9 * DELAY


@pytest.mark.parametrize(
    "name", ["guest_write_to_rdmsr_ns", "guest_write_to_rdtsc_ns", "host_write_to_read_ns"]
)
def test_written_tsc_stands_still_in_a_host_delay(boot, name):
    assert 0 <= boot.virtual[name] < FEW_EXITS
    # On an unstable host TSC, stock KVM also stops the guest's, and catches it up later.
    if boot.machine != "svm-unstable-tsc":
        assert boot.host[name] > 0.9 * DELAY


def test_tsc_never_steps_back(boot):
    assert boot.virtual["smallest_step_cycles"] > 0


def test_kvmclock_follows_the_tsc(boot):
    assert boot.virtual["kvmclock_ns"] == pytest.approx(boot.virtual["kvmclock_tsc_ns"], abs=2)
    assert 0 <= boot.virtual["kvmclock_ns"] - 10 * MSEC < FEW_EXITS
    assert boot.virtual["kvmclock_stable"]
    assert boot.host["kvmclock_ns"] > DELAY


def test_kvmclock_ignores_a_write_to_the_tsc(boot):
    assert 0 < boot.virtual["kvmclock_over_tsc_write_ns"] < FEW_EXITS


def test_set_clock_round_trips_exactly(boot):
    assert boot.virtual["set_clock_to_get_clock_ns"] == 0


def test_steal_time_is_zero(boot):
    assert boot.virtual["steal_updates"] > 0
    assert boot.virtual["steal_ns"] == 0
    assert boot.host["steal_ns"] > MSEC


@pytest.mark.parametrize("wait", ["spin", "halt", "stall"])
@pytest.mark.parametrize("mode", MODES)
def test_timer_is_never_early_and_hardly_late(boot, mode, wait):
    assert boot.virtual[f"{mode}.{wait}.earliest_cycles"] >= 0
    assert boot.virtual[f"{mode}.{wait}.latest_cycles"] < 5_000


@pytest.mark.parametrize("mode", MODES)
def test_timer_does_not_fire_in_a_host_delay(boot, mode):
    assert boot.virtual[f"{mode}.ticks_in_delay"] == 0
    assert boot.host[f"{mode}.ticks_in_delay"] > 0


def test_current_count_follows_the_tsc(boot):
    assert boot.virtual["count_in_a_millisecond_ns"] == pytest.approx(MSEC, abs=FEW_EXITS)


def test_count_is_saved_whole_before_the_guest_has_run(boot):
    assert boot.virtual["full_count_lost_ns"] == 0
    assert boot.host["full_count_lost_ns"] > 0


def test_svm_cannot_be_turned_on_behind_the_cpuid(boot):
    if boot.machine == "vmx":
        assert "errno.run_with_svme" not in boot.virtual
    else:
        assert boot.virtual["errno.run_with_svme"] == errno.EINVAL


def test_interrupt_arrives_once_however_long_its_handler_takes(boot):
    assert boot.virtual["slow_handler_ticks"] == boot.host["slow_handler_ticks"] == 1


def test_exit_between_sti_and_hlt_loses_no_wake_up(boot):
    assert boot.virtual["sti_shadow_ticks"] == boot.host["sti_shadow_ticks"] == 1


def test_without_the_workarounds_qemu_delivers_it_twice_and_loses_rdtscps_number(
    platform_kernel, initramfs
):
    append = "tsc=reliable kvm_amd.tcg_errata=0"
    console = bare.boot_qemu(platform_kernel, initramfs, icount=True, append=append)
    assert "@ host.slow_handler_ticks 2\n" in console
    assert re.search(r"^@ virtual\.wrong_aux [1-9]", console, re.MULTILINE)


def test_farthest_deadline_does_not_overflow(boot):
    assert boot.virtual["farthest_deadline_ticks"] == 0


def test_idle_time_passes_at_the_host_rate(boot):
    assert 0 <= boot.virtual["long_halt_ns"] - SEC < FEW_EXITS
    assert boot.virtual["long_halt_host_ns"] == pytest.approx(SEC, rel=0.01)


def test_stopped_process_adds_no_time(boot):
    assert 0 <= boot.virtual["stopped_halt_ns"] - SEC < FEW_EXITS
    assert boot.virtual["status_while_stopped_ns"] == 0
    assert boot.host["stopped_halt_ns"] > 3 * SEC


def test_ordinary_vm_beside_a_target_keeps_host_time(boot):
    assert boot.virtual["beside_neighbour_delay_ns"] < FEW_EXITS
    assert boot.virtual["neighbour_delay_ns"] == pytest.approx(DELAY, rel=0.1)


def test_pit_follows_the_tsc(boot):
    assert (boot.virtual["pit.ticks_in_delay"], boot.host["pit.ticks_in_delay"] > 0) == (0, True)
    # Its period is 10,000,159 ns.
    assert 0 <= boot.virtual["pit.third_tick_ns"] - 30_000_477 < FEW_EXITS


def test_a_lone_vcpu_has_no_skew_from_its_pit(boot):
    assert boot.virtual["pit.peak_skew_ns"] == 0


def test_calibration_leaves_at_most_20_instructions_of_an_exit(boot):
    assert 0 < boot.virtual["calibrated.cpuid_cycles"] - boot.virtual["no_exit_cycles"] <= 20
    assert boot.virtual["calibrated.cpuid_cycles"] < boot.virtual["cpuid_cycles"]


def test_not_even_too_much_credit_turns_the_tsc_back(boot):
    assert boot.virtual["calibrated.smallest_step_cycles"] > 0
    assert boot.virtual["overcredited.smallest_step_cycles"] > 0
    assert boot.virtual["overcredited.off.smallest_step_cycles"] < 0


def test_a_credit_is_cut_by_as_much_as_exits_are_shorter_than_the_calibrations(boot):
    assert boot.virtual["cut.cpuid_cycles"] == boot.virtual["cpuid_cycles"]
    assert boot.virtual["overcredited.cpuid_cycles"] < boot.virtual["cpuid_cycles"]


@pytest.mark.parametrize("mode", MODES)
def test_credit_makes_no_timer_early(boot, mode):
    assert boot.virtual[f"calibrated.{mode}.earliest_cycles"] >= 0


def test_idle_hour_is_skipped_to_its_deadline(boot):
    assert boot.virtual["skipped_hour_host_ns"] < 10 * MSEC
    assert 0 <= boot.virtual["skipped_hour_late_ns"] < FEW_EXITS
    assert boot.virtual["skipped_ns"] == pytest.approx(3600 * SEC, rel=1e-6)


@pytest.mark.parametrize("policy", ["paced", "skip", "far"])
def test_slow_device_takes_no_time_and_does_not_time_out(boot, policy):
    assert 0 < boot.virtual[f"io_ns.{policy}"] < FEW_EXITS
    assert boot.virtual[f"io_timeouts.{policy}"] == 0
    assert boot.virtual[f"io_held_ns.{policy}"] == pytest.approx(DELAY, rel=0.25)
    assert boot.virtual[f"io_timeouts.{policy}.off"] == 1


def test_stalled_vcpu_holds_the_other_within_a_quantum(boot):
    for name in ["drift_ns", "peak_skew_ns"]:
        assert boot.virtual[name] == pytest.approx(100 * USEC, abs=FEW_EXITS)
        assert boot.virtual[f"{name}.off"] > 10 * MSEC


def test_spinner_waits_only_for_as_long_as_the_lock_is_held(boot):
    assert boot.virtual["spin_ns"] == pytest.approx(10 * USEC, rel=0.25)
    assert boot.virtual["mean_spin_ns"] == pytest.approx(5 * USEC, rel=0.25)
    assert boot.virtual["spin_ns.off"] > 500 * USEC


def test_loop_that_pauses_but_makes_progress_is_not_taken_for_a_wait(boot):
    assert boot.virtual["poll_cycles"] < 1.2 * boot.virtual["cpuid_cycles"] + 10


@pytest.mark.parametrize("target", ["running", "halted"])
def test_ipi_arrives_at_its_senders_time(boot, target):
    assert 0 < boot.virtual[f"ipi_to_{target}_ns"] < FEW_EXITS
    assert boot.virtual[f"ipi_to_{target}_ns.off"] < -300 * USEC


def test_no_vcpu_reads_an_earlier_time_than_another_has(boot):
    assert (boot.virtual["steps_back"], boot.virtual["ordered_reads"] > 2000) == (0, True)
    assert (boot.virtual["steps_back.off"] > 100, boot.virtual["ordered_reads.off"]) == (True, 0)


def test_an_ordered_rdtscp_gives_the_vcpus_own_number(boot):
    assert boot.virtual["wrong_aux"] == 0


def test_a_vcpu_that_is_alone_reads_without_exits(boot):
    assert boot.virtual["ordered_reads_alone"] == 1


def test_a_busy_vcpu_takes_the_clocks_lock_once_in_a_quantum(boot):
    crowd = status(boot.virtual, "crowd")
    assert crowd["locks_for_quanta"] == pytest.approx(crowd["vcpus"] * crowd["quanta"], rel=0.1)


def test_an_ordered_read_takes_it_at_most_once_for_each_vcpu(boot):
    crowd = status(boot.virtual, "crowd")
    assert crowd["reads"] > crowd["quanta"]
    assert crowd["locks_for_reads"] < 1.1 * crowd["reads"] * crowd["vcpus"]


def test_halted_vcpu_holds_nobody_back_and_wakes_on_time(boot):
    # One works for 220 quanta, and the other sleeps through the first 100.
    assert boot.virtual["quanta_beside_sleeper"] == pytest.approx(120, abs=5)
    assert 0 <= boot.virtual["timer_beside_peer_late_ns"] < FEW_EXITS


def test_abandoned_vcpu_is_left_behind_and_rejoins_in_the_present(boot):
    assert boot.virtual["detaches"] > 0
    assert 0 <= boot.virtual["rejoined_at_ns"] - 20 * MSEC < FEW_EXITS


def test_slow_fault_of_one_vcpu_leaves_no_other_behind(boot):
    assert boot.virtual["detaches_in_slow_fault"] == 0


def test_vcpu_in_reset_holds_nobody_back(boot):
    assert 0 <= boot.virtual["work_beside_reset_ns"] - 20 * MSEC < FEW_EXITS


def status(arm, when):
    prefix = f"{when}."
    return {name.removeprefix(prefix): arm[name] for name in arm if name.startswith(prefix)}


def test_status_is_fresh_while_halted(boot):
    assert boot.virtual["status_while_halted_ns"] == pytest.approx(100 * MSEC, rel=0.1)


def test_status_outlives_the_vm(boot):
    final = status(boot.virtual, "final")
    assert (final["flags"], final["nr_vcpus"]) == (1, 1)
    assert final["exits"] > 0
    assert 0 < final["run_ns"] < MSEC
    assert final["target_ns"] == final["run_ns"] + final["idle_ns"]
    assert final["target_ns"] == pytest.approx(SEC, rel=0.001)
    assert final["hidden_ns"] == pytest.approx(3 * SEC, rel=0.1)
    assert status(boot.virtual, "later") == final


def test_status_is_zero_without_a_vm(boot):
    assert set(status(boot.virtual, "bound").values()) == {0}
    assert set(status(boot.host, "final").values()) == {0}


@pytest.mark.parametrize(
    "name",
    [
        "user_space_apic",
        "hlt_passthrough",
        "vcpu_tsc_rate",
        "vm_tsc_rate",
        "vmx",
        "svm",
    ],
)
def test_unsupported_vm_is_refused(boot, name):
    assert boot.virtual[f"errno.{name}"] == errno.EINVAL
    assert boot.host[f"errno.{name}"] == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unknown_flag", errno.EINVAL),
        ("reserved_field", errno.EINVAL),
        ("narrow_quantum", errno.EINVAL),
        ("wide_quantum", errno.EINVAL),
        ("large_credit", errno.EINVAL),
        ("waitpkg_with_ordered_reads", errno.EINVAL),
        ("waitpkg_with_loose_reads", 0),
        ("unknown_idle_policy", errno.EINVAL),
        ("no_config", errno.EFAULT),
        ("no_status", errno.EFAULT),
        ("unknown_ioctl", errno.ENOTTY),
        ("bind_argument", errno.EINVAL),
        ("bind_twice", errno.EBUSY),
        ("bind_two_clocks", errno.EBUSY),
        ("bind_used_clock", errno.EBUSY),
        ("bind_after_close", 0),
        ("same_tsc_rate", 0),
    ],
)
def test_ioctl_result(boot, name, expected):
    assert boot.virtual[f"errno.{name}"] == expected


def test_clock_fd_closes_on_exec(boot):
    assert boot.virtual["close_on_exec"]
