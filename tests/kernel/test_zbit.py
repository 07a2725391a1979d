"""zbit on a bare kernel. Each scenario runs opted in and, as the control, not."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from framework import bare

SOURCES = sorted((Path(__file__).parent / "zbit").glob("*.c"))
PAGES_PER_MIB = 256
WINDOW = 16 * PAGES_PER_MIB
WAYS = [
    *("fault", "gup", "dontneed", "munmap", "mprotect", "mremap"),
    *("mlock", "fork", "swapoff", "collapse", "userfaultfd", "uffdio_move"),
]
PLATFORM = "zswap.enabled=1 zswap.zpool=ztier zswap.compressor=stride"
COMPLAINT = "Call Trace|BUG"
STRESS = "stress_swap=/dev/vda stress_disk=/dev/vdb"


def boot(kernel, folder, memory, stress_seconds, append=""):
    drives = []
    for name in ["swap", "scratch"]:
        with (folder / name).open("wb") as disk:
            disk.truncate(2 << 30)
        drives += ["-drive", f"if=virtio,format=raw,file={folder / name}"]
    console = bare.boot_qemu(
        kernel,
        bare.build_init(SOURCES, folder, ["-pthread"]),
        memory=memory,
        cpus=2,
        append=f"{PLATFORM} no_timer_check {STRESS} stress_seconds={stress_seconds} {append}",
        extra_args=drives,
        timeout=900 + stress_seconds,
    )
    print(console)
    return console


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("platform_kernel", "256M", 60), id="plain"),
        pytest.param(("debug_kernel", "512M", 1800), id="debug", marks=pytest.mark.soak),
    ],
)
def seen(request, tmp_path_factory):
    """seen[scenario, arm][name] is what the program reported."""
    kernel, memory, stress_seconds = request.param
    kernel = request.getfixturevalue(kernel)
    console = boot(kernel, tmp_path_factory.mktemp("zbit"), memory, stress_seconds)
    assert not re.search(COMPLAINT, console)
    values = defaultdict(dict)
    for scenario, arm, name, value in re.findall(r"^@ (\w+) (\w+) (\w+) (-?\d+)$", console, re.M):
        values[scenario, arm][name] = int(value)
    assert all("done" in scenario for scenario in values.values())
    return values


def test_a_tiny_window_is_refused(seen):
    assert seen["setup", "on"]["tiny_window_refused"]


def test_the_faulting_task_keeps_to_its_window(seen):
    on, off = seen["stream", "on"], seen["stream", "off"]
    assert WINDOW <= on["resident_pages"] < WINDOW + PAGES_PER_MIB
    assert off["resident_pages"] >= 96 * PAGES_PER_MIB


def test_zero_huge_pages_leave_no_swap_slot_or_page_table(seen):
    on, off = seen["stream", "on"], seen["stream", "off"]
    assert on["dropped_pages"] == 96 * PAGES_PER_MIB - WINDOW
    assert on["swapped_pages"] == 0
    assert on["table_pages"] < 16 < 48 <= off["table_pages"]
    assert off["dropped_pages"] == 0


def test_only_the_data_of_a_mixed_huge_page_is_swapped(seen):
    on, off = seen["mixed", "on"], seen["mixed", "off"]
    assert on["swapped_pages"] == on["bytes_found"] == on["nonzero_words"] == 32
    assert (off["swapped_pages"], off["bytes_found"]) == (32 * 512, 32)


def test_a_page_that_becomes_zero_gives_up_its_slot(seen):
    on, off = seen["mixed", "on"], seen["mixed", "off"]
    assert on["swapped_after_clearing"] == on["nonzero_after_clearing"] == 0
    assert off["swapped_after_clearing"] >= 32


def test_vmscan_drops_zero_pages_when_the_window_is_too_large(seen):
    on, off = seen["backstop", "on"], seen["backstop", "off"]
    assert on["evicted_extents"] == 0
    assert on["dropped_pages"] > on["pages"] / 2
    assert on["swapped_pages"] < PAGES_PER_MIB
    assert off["swapped_pages"] > off["pages"] / 2


def test_a_referenced_page_is_not_dropped(seen):
    assert seen["pinned", "on"]["seen"] == 42


def test_other_memory_is_left_alone(seen):
    assert seen["unmarked", "on"] == {"dropped_pages": 0, "nonzero_words": 0, "done": 1}


def test_evicted_extents_keep_no_page_table(seen):
    on, off = seen["tables", "on"], seen["tables", "off"]
    for step in ["tables_with_data", "tables_after_advice", "tables_half_cleared"]:
        assert on[step] < 16 < 256 <= off[step]
    assert on["sum"] == on["swapped_pages"] == 256
    assert on["swapped_after_munmap"] == 0


def test_nor_one_in_kvm(seen):
    on, off = seen["guest", "on"], seen["guest", "off"]
    assert on["kvm_tables"] < 64 < 192 < off["kvm_tables"]
    assert on["sum"] == off["sum"] == 3 * 256


def test_a_window_of_sparse_extents_has_few_page_tables(seen):
    on, off = seen["tables", "on"], seen["tables", "off"]
    assert on["tables_after_reading"] < WINDOW / 32 + 32 < 256 <= off["tables_after_reading"]


def test_other_cpus_are_not_interrupted_for_each_page_that_leaves(seen):
    on, off = seen["flushes", "on"], seen["flushes", "off"]
    pages = 4 * 512
    for name in ["kvm_flushes", "ipis_for_huge_pages", "ipis_for_small_pages"]:
        assert on[name] < pages / 8 < pages / 2 < off[name], name
    assert on["sum"] == off["sum"] == 3 * pages


@pytest.mark.parametrize(
    ("place", "meets"), [("folds", "fold"), ("recorded_folds", "record"), ("markers", "record")]
)
def test_every_way_to_evicted_memory_finds_its_data(seen, place, meets):
    for arm, ways in [("on", len(WAYS)), ("off", 0)]:
        assert {way: seen[place, arm][way] for way in WAYS} == dict.fromkeys(WAYS, 0)
        assert seen[place, arm][f"ways_that_met_a_{meets}"] == ways


def test_a_core_dump_has_what_was_folded_or_recorded(seen):
    if "pages_found" not in seen["dump", "on"]:
        pytest.skip("this kernel has no CONFIG_COREDUMP")
    assert seen["dump", "on"]["pages_found"] == seen["dump", "off"]["pages_found"] == 3 * 24


@pytest.mark.parametrize("scenario", ["record", "scalar_record"])
def test_a_regular_extent_is_one_small_record(seen, scenario):
    on, off = seen[scenario, "on"], seen[scenario, "off"]
    assert 0 < on["pool_bytes"] <= 512 * on["extents"] < off["pool_bytes"] / 50
    assert (on["swapped_pages"], off["swapped_pages"]) == (0, 512 * off["extents"])
    assert on["table_pages"] < 8 < off["extents"] <= off["table_pages"]
    assert (on["restored_for_one_page"], off["restored_for_one_page"]) == (1, 0)
    for arm in on, off:
        assert arm["wrong_in_one_page"] == arm["wrong_words"] == arm["pool_bytes_after_munmap"] == 0


@pytest.mark.parametrize("scenario", ["sweep", "scalar_sweep"])
def test_a_sweep_gets_whole_extents_back(seen, scenario):
    on, off = seen[scenario, "on"], seen[scenario, "off"]
    assert on["restored_extents"] >= on["extents"] - 2
    assert off["restored_extents"] == 0
    assert on["faults"] < 8 * on["extents"] < 64 * off["extents"] <= off["faults"]
    assert on["wrong_words"] == off["wrong_words"] == 0


def test_noise_and_a_full_pool_send_an_extent_to_swap(seen):
    on = seen["fallback", "on"]
    assert on["swapped_for_noise"] == 512 <= on["spilled_when_full"]
    assert on["wrong"] == 0


def test_exported_memory_comes_back_as_it_is_needed(seen):
    on = seen["transfer", "on"]
    # Four pages are noise, and four more share their extents.
    assert 8 * 4096 < on["exported_bytes"] < 11 * 4096
    assert [name for name, value in on.items() if name.startswith("wrong") and value] == []
    assert (on["supplied_for_one_byte"], on["attached_twice"]) == (1, 0)
    assert min(on["mutants_refused"], on["mutants_taken"]) > 20
    assert seen["transfer", "off"] == {"opened": 0, "done": 1}


def test_ztier_gives_back_what_scattered_frees_leave(seen):
    on, off = seen["compaction", "on"], seen["compaction", "off"]
    # A page's ten words take under 100 bytes, and zswap's metadata 49.
    assert on["bytes_a_page"] < 170 < 800 < off["bytes_a_page"]
    assert on["wrong_words"] == off["wrong_words"] == 0


def test_each_kind_of_table_stays_when_its_part_is_off(seen):
    for part in ["free_tables", "fold_tables"]:
        on, off = seen[part, "on"], seen[part, "off"]
        assert on["tables_with_data"] < 16 < 256 <= off["tables_with_data"]
        assert on["sum"] == off["sum"] == 256
    assert seen["fold_tables", "off"]["tables_half_cleared"] < 128 + 16
    assert seen["free_tables", "off"]["tables_half_cleared"] >= 256


def test_a_huge_page_with_data_is_evicted_without_a_split(seen):
    on, off = seen["sieve", "on"], seen["sieve", "off"]
    assert on["split_folios"] == 0
    assert off["split_folios"] >= 4
    for arm in on, off:
        assert arm["swapped_pages"] == arm["data_pages"] == arm["nonzero_words"]
        assert arm["wrong_words"] == 0


def test_a_recycled_huge_page_holds_only_zeros(seen):
    on, off = seen["recycle", "on"], seen["recycle", "off"]
    assert on["recycled_folios"] > 32
    assert off["recycled_folios"] == 0
    assert on["nonzero_words"] == off["nonzero_words"] == 0


def test_an_extent_that_is_written_all_over_is_promoted(seen):
    on, off = seen["promote", "on"], seen["promote", "off"]
    assert on["faults_to_rewrite"] < 128 < 512 <= off["faults_to_rewrite"]
    assert (on["promoted_by_rewriting"], off["promoted_by_rewriting"]) == (1, 0)
    assert on["promoted_by_peeking"] == on["promoted_though_dense"] == 0
    assert on["nonzero_words"] == off["nonzero_words"] == 1 + 1 + 256


def test_zswap_counts_its_metadata(seen):
    # A page of one word takes a slot of 8 bytes, and its metadata 49.
    on = seen["metadata", "on"]
    assert 57 <= on["zswap_bytes"] / on["pages"] < 60


def test_a_page_in_zswap_has_no_shadow(seen):
    on, off = seen["metadata", "on"], seen["metadata", "off"]
    assert on["shadow_nodes"] < 16 < 128 < off["shadow_nodes"]


def test_tracepoints_tell_of_each_step(seen):
    on, off = seen["traced", "on"], seen["traced", "off"]
    if "fault" not in on:
        pytest.skip("this kernel has no CONFIG_FTRACE")
    steps = ["fault", "sieve", "drop", "evict", "fold", "unfold", "record", "restore"]
    assert min(on[step] for step in steps) > 0
    assert [off[step] for step in steps] == [0] * len(steps)


def test_no_swap_slot_leaks(seen):
    assert seen["setup", "on"]["swapoff"] == 0


def test_no_write_is_lost_in_a_race_with_eviction(seen):
    stress = seen["stress", "on"]
    assert stress["errors"] == 0
    paths = ["zero_pages", "split_folios", "sieved_folios", "recycled_folios"]
    paths += ["promoted_extents", "unfolded_tables"]
    paths += ["recorded_extents", "restored_pages", "restored_extents"]
    assert min(stress["checks"], *(stress[f"zbit_{path}"] for path in paths)) > 0


@pytest.mark.soak
def test_the_stress_finds_a_kernel_that_skips_a_check(careless_kernel, tmp_path):
    console = boot(careless_kernel, tmp_path, "256M", 60, "only=stress")
    assert "@ stress on done" in console
    assert "@ stress on errors 0" not in console or re.search(COMPLAINT, console)
