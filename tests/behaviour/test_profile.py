"""`--profile`. The runs share one lasting platform, and most start from one checkpoint."""

import json
from xml.etree import ElementTree

import pytest

from framework.profiles import build_shares, shares, stacks
from framework.zerosim import Zerosim, wait_until

PLATFORM = ("--platform", "default")
RESTORED = (*PLATFORM, "--from", "booted")
KNOWN = {"half": 50, "most_of_the_rest": 30, "fifth": 20}


@pytest.fixture(scope="module")
def zerosim(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("profile")) as zerosim:
        for name, flags in {"shares": [], "locked": ["-no-pie"], "stripped": ["-s"]}.items():
            build_shares(zerosim.cwd / name, *flags)
        zerosim.output("platform", "start", "--platform-memory", "1G", "--platform-disk", "1G")
        yield zerosim


@pytest.fixture(scope="module")
def boot(zerosim):
    read = "ls -lU /usr/bin >/dev/null"
    args = ("-m", "512M", "--profile", "--save", "booted", "--", "sh", "-c", read)
    return zerosim.run(*PLATFORM, *args).ok()


def test_a_boot_is_sampled_from_the_firmware_on(boot):
    assert stacks(boot.out, "[boot]", "[firmware]")
    # The kernel takes no interrupts until after this.
    assert stacks(boot.out, "[boot]", "start_kernel", "setup_arch")
    assert stacks(boot.out, "[boot]", "kernel_init", "do_one_initcall")
    kernel = shares(boot.out, "[kernel]")
    assert sum(share for name, share in kernel.items() if "unknown" in name) < 2


def test_the_stacks_add_up_to_the_runs_time(boot):
    assert stacks(boot.out, "[idle]")
    total_s = sum(stacks(boot.out).values()) / 1e9
    assert total_s == pytest.approx(boot.result["time"]["target_s"], rel=0.01)


def test_a_stack_leads_from_a_program_into_a_module(boot):
    through = stacks(boot.out, "[command]", "[process ls]", "__libc_start_main", "do_syscall_64")
    assert [stack for stack in through if any(name.startswith("fuse_") for name in stack)]


def test_shares_are_right_and_the_target_does_not_see_the_profiler(zerosim, boot):
    script = ("--", "sh", "-ec", "./shares fixed; ./locked locked")
    run = zerosim.run(*RESTORED, "--profile", "--profile-interval", "250us", *script).ok()
    for name in ["shares", "locked"]:
        found = shares(run.out, f"[process {name}]")
        assert {name: found[name] for name in KNOWN} == pytest.approx(KNOWN, abs=2)
    assert stacks(run.out, "_start", "main", "half")
    assert run.result["profile"]["functions"][0]["name"] == "half"
    assert "s  half\n" in run.stderr

    plain = zerosim.run(*RESTORED, "./shares", "fixed").ok()
    assert run.series("elapsed_ns")[0] == pytest.approx(plain.metrics["elapsed_ns"], rel=0.005)
    assert (plain.result["profile"], list(plain.out.glob("profile.*"))) == (None, [])
    assert plain.result["vmstat"]["pgfault"] > 0


def test_what_cannot_be_named_is_unknown_and_a_name_stays_text(zerosim, boot):
    # In the target, `locked` becomes another program than it is here.
    script = "./shares odd; ./stripped odd; cp shares locked; ./locked odd"
    run = zerosim.run(*RESTORED, "--profile", "--", "sh", "-ec", script).ok()
    thirds = dict.fromkeys(["<script>&", "on_a_wrecked_stack", "[unknown]"], 33)
    found = shares(run.out, "[process shares]")
    assert {name: found[name] for name in thirds} == pytest.approx(thirds, abs=5)
    assert {stack[-2] for stack in stacks(run.out, "on_a_wrecked_stack") if len(stack) < 5} == {
        "[unknown]"
    }
    assert not stacks(run.out, "half")
    for name in ["stripped", "locked"]:
        assert shares(run.out, f"[process {name}]")[f"[unknown in {name}]"] > 55

    titles = ElementTree.parse(run.out / "profile.svg").findall(".//{*}title")
    assert [title for title in titles if title.text.startswith("<script>& (")]
    (thread,) = json.loads((run.out / "profile.json").read_text())["threads"]
    assert "<script>&" in thread["stringArray"]
    assert sum(thread["samples"]["weight"]) == pytest.approx(run.result["profile"]["samples"], 0.1)


def test_a_detached_target_that_hangs_has_a_profile(zerosim, boot):
    hang = "echo 0 >/proc/sys/kernel/panic; echo now; echo c >/proc/sysrq-trigger"
    args = ("--from", "booted", "--profile", "--", "sh", "-c", hang)
    target = zerosim.detach("hung", *args)
    wait_until(lambda: (target.out / "console.log").read_text().count("end Kernel panic"))
    zerosim.call("stop", "hung")
    assert stacks(target.out, "[command]", "sysrq_handle_crash", "panic")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--profile --clock host", "--profile needs the virtual clock"),
        ("--profile --ground-truth", "cannot be used with"),
        ("--profile --profile-interval 1us", "10us"),
        ("--profile-interval 1ms", "--profile"),
        ("--env THREADS", "expected NAME=VALUE"),
    ],
)
def test_what_cannot_work_is_refused(zerosim, args, message):
    assert message in zerosim.refusal("run", *args.split(), "true")
