# SPDX-License-Identifier: GPL-2.0-only
"""The record codec, under sanitizers. The assertions of each case are in record_test.c."""

import re
from pathlib import Path

import pytest

FUZZERS = {"fuzz_record_round_trip": 300, "fuzz_record_decode": 100_000}


@pytest.mark.parametrize(
    "case", ["sizes", "disturbed", "each_page_alone", "edges", "irregular", "damaged"]
)
def test_property(run_program, case):
    run_program("record_test", case, 1)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="the CPU has no AVX2")
def test_avx2_sees_and_clears_every_byte_of_a_page(run_program):
    run_program("record_test", "zero_pages", 1)


@pytest.mark.parametrize(("fuzzer", "runs"), FUZZERS.items())
def test_fuzz(run_program, fuzzer, runs):
    log = run_program(fuzzer, "-seed=1", f"-runs={runs}", "-len_control=0", "-max_len=256")
    assert f"Done {runs} runs" in log


@pytest.mark.soak
@pytest.mark.parametrize("fuzzer", FUZZERS)
def test_fuzz_for_long(run_program, fuzzer):
    log = run_program(fuzzer, "-max_total_time=120", "-len_control=20", "-max_len=4200")
    assert re.search(r"Done \d+ runs", log)
