"""On a machine that runs kernel-0sim itself, 0sim boots no platform."""

import json

import pytest


@pytest.mark.soak
def test_a_machine_with_kernel_0sim_is_its_own_platform(zerosim, program, platform_kernel):
    # That machine is the ground truth's, booted with kernel-0sim on a CPU with SVM.
    machine = ["--ground-truth", "-m", "2G", "--kernel", platform_kernel, "--cpu-features", "+svm"]
    target = ["-m", "2G", "--append", "quiet", "--workload", "touch:size=1G"]
    inner = [program, "run", "--out", "/run/0sim/out/inner", *target]
    run = zerosim.run(*machine, "--append", "mitigations=off", "--", *inner).ok()

    result = json.loads((run.out / "inner/result.json").read_text())
    assert (result["outcome"], result["platform"]["engine"]) == ("ok", "host")
    assert result["time"]["hidden_s"] > 0
    assert result["memory"]["dropped_bytes"] > run.metrics["filled_bytes"] / 2
    assert "the platform has no swap, so it can only drop zero pages" in result["warnings"]
