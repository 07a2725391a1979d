"""Targets far larger than their platform."""

import pytest

from framework.zerosim import GIB, MIB, SMALL, TERSE


def total_memory(run):
    """From the output of `free -b`."""
    return int(run.stdout.split(b"Mem:")[1].split()[0])


# `make test` has this with no disk, in tests/appliance.
@pytest.mark.soak
def test_128g_boots_on_1g(zerosim):
    run = zerosim.run("-m", "128G", "--platform-memory", "1G", "--", "free", "-b").ok()
    assert 125 * GIB < total_memory(run) <= 128 * GIB
    result = run.result
    assert not [warning for warning in result["warnings"] if "memory map" in warning]
    # Its struct page array alone is twice the platform.
    assert result["memory"]["compressed_bytes"] > 1.5 * GIB
    assert result["memory"]["pool_peak_bytes"] < 100 * MIB


@pytest.mark.parametrize(
    ("times", "platform", "platform_cpus"),
    [
        (2, 512 * MIB, 1),
        pytest.param(8, 512 * MIB, 1, marks=pytest.mark.soak),
        pytest.param(8, GIB, 2, marks=pytest.mark.soak),
    ],
    ids=["2x512M", "8x512M", "8x1G-two-cpus"],
)
def test_data_several_times_the_platform_comes_back_intact(zerosim, times, platform, platform_cpus):
    size = times * platform + 64 * MIB
    run = zerosim.run(
        *("-m", f"{size + GIB}B", "--workload", f"verify:size={size}B,seed={platform_cpus}"),
        *("--platform-memory", f"{platform}B", "--platform-cpus", str(platform_cpus), *TERSE),
        # A page that has spilled stays in the swap cache too, so leave no RAM for that.
        *("--window", f"{platform * 9 // 16}B"),
    ).ok()
    metrics, result = run.metrics, run.result
    assert metrics["verified_bytes"] == size
    zeros, singles, strides, random = (
        metrics[f"{pattern}_extents"] * 2 * MIB
        for pattern in ["zeros", "single_bytes", "strides", "random"]
    )
    assert min(zeros, singles, strides, random) > size / 32

    # Each pattern went out by its own path, and came back by it.
    platform, memory = result["platform"], result["memory"]
    assert (platform["zswap_pool"], platform["zswap_compressor"]) == ("ztier", "stride")
    assert platform["swap_devices"] == ["/dev/mapper/zerosim-swap"]
    assert memory["dropped_bytes"] > 0.9 * (zeros + singles)
    assert min(memory["compressed_bytes"], memory["decompressed_bytes"]) > 0.8 * strides
    assert memory["spilled_bytes"] > 0.8 * random
    assert memory["unspilled_bytes"] > 0.5 * random


def test_with_no_window_nothing_is_evicted_early(zerosim):
    options = [*SMALL, *zerosim.quick, "--workload", "touch:size=256M"]
    on, off = (zerosim.run(*options, "--window", size).ok().result for size in ["32M", "0M"])
    assert off["platform"]["window_bytes"] == off["memory"]["evicted_extents"] == 0
    assert on["memory"]["dropped_bytes"] > 200 * MIB
    # The window is the difference, and is no part of the overhead.
    peak, overhead = (
        off["memory"][name] - on["memory"][name]
        for name in ["platform_peak_bytes", "overhead_peak_bytes"]
    )
    assert abs(overhead) < 50 * MIB < 200 * MIB < peak


@pytest.mark.soak
def test_memcached_fills_the_target_and_writes_its_latencies(zerosim):
    target = 2
    options = ["-m", f"{target}G", "--platform-memory", "512M", "--workload", "memcached"]
    run = zerosim.run(*options).ok()
    metrics, samples = run.metrics, run.samples("memcached")
    assert metrics["items"] == metrics["inserts"]
    assert samples[-1]["filled_bytes"] == metrics["filled_bytes"] > 0.8 * target * GIB
    assert len(samples) == -(-metrics["inserts"] // 100)
    assert min(sample["latency_ns"] for sample in samples) > 0
    assert run.result["memory"]["touched_bytes"] > 0.85 * target * GIB
