# SPDX-License-Identifier: GPL-2.0-only
"""The stride codec, under sanitizers. The assertions of each case are in codec_test.c."""

import random
import re
import struct

import pytest

CASES = [
    "sizes",
    "disturbed",
    "run_lengths",
    "capacities",
    "incompressible",
    "wrong_length",
    "corrupted",
    "malformed",
    "format",
]


@pytest.mark.parametrize("case", CASES)
def test_property(run_program, case):
    run_program("codec_test", case, 1)


@pytest.mark.parametrize(
    ("fuzzer", "runs"), [("fuzz_round_trip", 15_000), ("fuzz_decode", 100_000)]
)
def test_fuzz(run_program, fuzzer, runs):
    log = run_program(fuzzer, "-seed=1", f"-runs={runs}", "-len_control=0", "-max_len=256")
    assert f"Done {runs} runs" in log


@pytest.mark.soak
@pytest.mark.parametrize("fuzzer", ["fuzz_round_trip", "fuzz_decode"])
def test_fuzz_for_long(run_program, fuzzer):
    log = run_program(fuzzer, "-max_total_time=120", "-len_control=20", "-max_len=4200")
    assert re.search(r"Done \d+ runs", log)


def test_measure_sorts_the_pages_of_a_dump(run_program):
    memmap = struct.pack("<Q56x", 0x17FFFFC0000000) * 64
    table = struct.pack("<512Q", *range(512))
    text = (b"seven b" * 600)[:4096]
    noise = random.Random(1).randbytes(4096)
    dump = bytes(4096) + memmap + 2 * table + 3 * text + 4 * noise

    rows = run_program("measure", input=dump).splitlines()[1:]

    pages = {kind: int(count) for kind, count, _, _ in (row.rsplit(None, 3) for row in rows)}
    assert pages == {"memory map": 1, "other table": 2, "other LZ4": 3, "refused": 4}
