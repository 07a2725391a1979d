"""Targets that are beyond their platform's processor: in address bits, and in CPUs."""

import json

import pytest

from framework.zerosim import GIB, MIB, TIB, wait_until

pytestmark = pytest.mark.machines

LAPTOP = ("--platform-address-bits", "39")
WORKLOAD = "/run/0sim/guest/libexec/0sim-workload"
HOUR = 3600


def test_a_terabyte_runs_on_39_address_bits_with_default_options(zerosim):
    script = f"""
        {WORKLOAD} stall
        {WORKLOAD} verify:size=1G
        free -b | awk '/Mem/ {{ print "total_bytes: " $2 }}'
    """
    options = ["-m", "1T", *LAPTOP, "--stall", "5s"]
    run = zerosim.run(*options, "--", "sh", "-ec", script, timeout=HOUR).ok()
    platform, memory = run.result["platform"], run.result["memory"]
    print(run.stderr, memory, run.result["clock"])
    assert (platform["shadow_paging"], platform["memory_bytes"]) == (True, 2 * GIB)
    assert 0.97 * TIB < run.metrics["total_bytes"] <= TIB
    assert run.metrics["verified_bytes"] == GIB
    assert memory["decompressed_bytes"] > 100 * MIB
    assert run.metrics["stall_target_ns"] < 50e6


def test_with_shadow_paging_linux_keeps_its_memory_and_its_time(zerosim, quick_lib, passed):
    zerosim.env["ZEROSIM_LIB"] = str(quick_lib)
    checks = passed(zerosim.output("selftest", *LAPTOP, "--shadow-paging"))
    assert checks["paging"] == "39 address bits; shadow paging is on"


def test_over_255_vcpus_boot_and_the_last_one_works(zerosim, quick_lib):
    zerosim.env["ZEROSIM_LIB"] = str(quick_lib)
    script = f"""
        taskset -c 263 {WORKLOAD} stall
        taskset -c 263 {WORKLOAD} verify:size=1G
        echo cpus: $(nproc)
    """
    options = ["-c", "264", "--stall", "5s"]
    run = zerosim.run(*options, "--", "sh", "-ec", script, timeout=HOUR).ok()
    print(run.stderr, run.result["clock"])
    assert (run.metrics["cpus"], run.metrics["verified_bytes"]) == (264, GIB)
    assert run.result["memory"]["decompressed_bytes"] > 0
    assert run.metrics["stall_target_ns"] < 50e6
    assert run.result["time"]["target_s"] < 7
    assert "Call Trace" not in run.console


def test_on_the_hosts_clock_they_are_not_up_after_eight_seconds(zerosim, quick_lib):
    """The control. The whole run above takes under seven seconds of target time."""
    zerosim.env["ZEROSIM_LIB"] = str(quick_lib)
    with zerosim.start("-c", "264", "--clock", "host", "--", "true") as (process, out):

        def time():
            assert process.poll() is None
            path = out / "result.json"
            time = path.exists() and json.loads(path.read_text())["time"]
            return time and time["target_s"] > 8 and time

        assert wait_until(time, interval=1, patience=HOUR)["boot_wall_s"] is None
