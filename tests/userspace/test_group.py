# SPDX-License-Identifier: GPL-2.0-only
"""The algorithm that keeps vCPUs' clocks together. The assertions are in group_test.c."""

import pytest


@pytest.mark.parametrize(
    "case", ["model", "no_quantum", "ordered_reads", "loose_reads", "tie_with_spinner", "ping_pong"]
)
def test_property(run_program, case):
    run_program("group_test", case, 1)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 42))
@pytest.mark.parametrize("case", ["model", "ordered_reads"])
def test_model_with_more_seeds(run_program, case, seed):
    run_program("group_test", case, seed)
