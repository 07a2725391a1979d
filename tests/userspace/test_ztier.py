# SPDX-License-Identifier: GPL-2.0-only
"""ztier, under sanitizers. The assertions of each case are in ztier_test.c."""

import pytest

CASES = ["model", "out_of_memory", "bad_sizes", "every_size", "packing", "draining", "repacking"]


@pytest.mark.parametrize("case", CASES)
def test_property(run_program, case):
    run_program("ztier_test", case, 1)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 22))
def test_model_with_more_seeds(run_program, seed):
    run_program("ztier_test", "model", seed)
