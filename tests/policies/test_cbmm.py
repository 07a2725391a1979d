"""Profiles and the launcher, on this machine. Nothing here changes its settings."""

import signal
import subprocess
from pathlib import Path

import pytest

from framework import tools
from framework.checkout import published
from framework.zerosim import MIB, wait_until

ENABLED = Path("/sys/kernel/mm/transparent_hugepage/enabled")
FIXED = 1 << 32
POPULATED = {"populated", "populated_zero"}
MMAPS = {"malloc", "fixed", "moved", "zero", "asked", "child", *POPULATED}

needs_huge_pages = pytest.mark.skipif(
    not ENABLED.exists() or "[never]" in ENABLED.read_text(),
    reason="this machine has no transparent huge pages",
)


@pytest.fixture(scope="module", params=["-pie", "-static"])
def mapper(build, request):
    return build("mapper.c", request.param)


@pytest.fixture
def cbmm(lib, tmp_path):
    return lambda *args: tools.run(tmp_path, lib / "guest/bin/0sim-cbmm", *args)


@pytest.fixture
def under(cbmm, tmp_path):
    def under(profile, *command):
        (tmp_path / "profile.csv").write_text(profile)
        return cbmm("run", "--log", "profile.csv", "--", *command)

    return under


def having(done, what):
    found = done.ok().printed.items()
    return {name.removesuffix(f"_{what}") for name, is_so in found if is_so and what in name}


@needs_huge_pages
@pytest.mark.parametrize(
    ("profile", "huge", "filled"),
    [
        ("huge,mmap,200000\neager,mmap,1", set(), set()),
        ("huge,mmap,200001", MMAPS, set()),
        ("huge,heap,999999\neager,data,999999", {"heap"}, {"data"}),
        ("huge,data,999999\neager,heap,999999", {"data"}, {"heap"}),
        (f"huge,mmap,999999,addr,<,{FIXED + 32 * MIB}", {"fixed"}, set()),
        (f"huge,mmap,9999999999,addr,=,{FIXED + 32 * MIB}", {"moved"}, {"moved"}),
        ("eager,mmap,999999,len,>,0x2000000", set(), {"malloc"}),
    ],
)
def test_a_program_gets_what_is_worth_its_cost(under, mapper, profile, huge, filled):
    done = under(profile, "sh", "-c", mapper)
    assert (having(done, "huge"), having(done, "filled")) == (huge, filled | POPULATED)
    assert "not fully applied" not in done.stderr


@needs_huge_pages
def test_alone_it_gets_what_it_asks_for(mapper, tmp_path):
    assert having(tools.run(tmp_path, mapper), "huge") == {"asked"}


@needs_huge_pages
def test_threads_map_while_signals_come(under, mapper):
    assert having(under("huge,mmap,999999", mapper, "threads"), "huge") == {"thread"}


@needs_huge_pages
def test_decisions_are_logged_and_idle_rules_named(under, mapper, tmp_path):
    rules = [f"huge,mmap,5,addr,<,{FIXED + MIB}", f"huge,mmap,999999,addr,<,{FIXED + 4 * MIB}"]
    done = under("\n".join([*rules, "huge,heap,999999,len,=,1"]), mapper).ok()
    assert "line 1 can never fire: the benefit does not exceed the cost of 200000" in done.stderr
    assert "line 3 matched nothing" in done.stderr
    assert [list(row.values())[1:-1] for row in tools.rows(tmp_path / "cbmm.csv")] == [
        ["mmap", "0x100000000", "0x100100000", "huge", "1", "5", "200000", "no"],
        ["mmap", "0x100100000", "0x100400000", "huge", "2", "999999", "200000", "yes"],
    ]
    assert done.metrics["cbmm_huge_bytes"] == 3 * MIB


@needs_huge_pages
def test_statuses_and_signals_pass_through(under, lib, tmp_path):
    commands = [["sh", "-c", "exit 7"], ["sh", "-c", "kill -ILL $$"], ["absent"], ["/"]]
    assert [under("huge,heap,999999", *command).status for command in commands] == [
        7,
        132,
        127,
        126,
    ]

    script = (
        "trap 'exit 9' TERM; (sleep 0.2; kill -CONT $$) & kill -STOP $$; >ready; sleep 99 & wait"
    )
    command = [lib / "guest/bin/0sim-cbmm", "run", "profile.csv", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        wait_until((tmp_path / "ready").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 9


@needs_huge_pages
def test_a_generated_profile_finds_the_range_that_matters(cbmm, under, mapper, tmp_path):
    options = ["--ranges=16", "--repeats=1", "--metric=work_ns"]
    profile = cbmm("profile", *options, "--", mapper, "time").ok().stdout
    assert under(profile, mapper, "time").ok().printed == {"work_ns": 100_000_000}
    chosen = [row["start"] for row in tools.rows(tmp_path / "cbmm.csv") if row["decision"] == "yes"]
    assert chosen == [hex(FIXED + 8 * MIB)]


def assert_loads_however_it_is_saved(cbmm, folder, text):
    (folder / "a.csv").write_text(text)
    (folder / "b.csv").write_text(text.upper().replace(",", " , "), "utf-8-sig", newline="\r\n")
    (folder / "c.csv").write_text(text.replace("\n", ",,\n\n"), "utf-16")
    for name in ["a.csv", "b.csv", "c.csv"]:
        assert ("can never fire" in cbmm("check", name).ok().stderr) >= ("eager" in text)


def test_a_profile_loads_however_it_is_saved(cbmm, tmp_path):
    text = "huge,mmap,900000,len,>,0x200000\neager,heap,5,addr,>,0x9000,addr,<,0x1000\n"
    assert_loads_however_it_is_saved(cbmm, tmp_path, text)


def test_so_do_the_published_profiles(cbmm, tmp_path):
    profiles = published("cbmm-profiles")
    for path in profiles.glob("*.csv"):
        assert_loads_however_it_is_saved(cbmm, tmp_path, path.read_text())
    assert "lines 3, 4, 5, 6, 7 and 1 more" in cbmm("check", profiles / "thp-ubmk.csv").stderr


def test_a_bad_profile_runs_nothing(under):
    done = under("huge,heap,1\nhuge,mmap,1,adr,>,0", "echo", "ran")
    assert (done.status, done.stdout) == (2, "")
    assert (
        'profile.csv: line 2, column 4: "adr" is not a quantity; did you mean addr?' in done.stderr
    )
