"""A whole run on the debug kernel, where any warning of KASAN or lockdep fails it."""

import pytest

from framework.checkout import lib_with
from framework.zerosim import GIB


@pytest.mark.soak
def test_a_target_is_evicted_and_comes_back_with_no_warning(zerosim, lib, debug_kernel, tmp_path):
    zerosim.env["ZEROSIM_LIB"] = str(lib_with(tmp_path, lib, debug_kernel))
    platform = ["--platform-memory", "1G", "--platform-cpus", "2", "--window", "128M"]
    target = ["-m", "1G", "--append", "quiet", "--workload", "verify:size=512M"]
    run = zerosim.run(*platform, *target, "--profile", timeout=3600).ok()
    assert "KernelAddressSanitizer initialized" in (run.out / "platform.log").read_text()
    assert run.metrics["verified_bytes"] == GIB // 2
    assert run.result["memory"]["decompressed_bytes"] > 0
    assert run.result["profile"]["samples"] > 1000
