"""What is decided before anything boots."""

import os
import re
import shlex

import pytest


def refusal(zerosim, *args):
    """With no QEMU to be found, a refusal for any other reason came before any launch."""
    zerosim.env["PATH"] = "/nonexistent"
    before = sorted(zerosim.cwd.rglob("*"))
    done = zerosim.call("run", *args)
    assert (done.returncode, done.stdout) == (2, b"")
    assert sorted(zerosim.cwd.rglob("*")) == before
    return done.stderr.decode()


def plans(zerosim, *args):
    done = zerosim.call("run", "--dry-run", *args)
    assert done.returncode == 0, done.stderr
    words = shlex.split(done.stdout.decode(), comments=True)
    second = words.index(words[0], 1)
    return words[:second], words[second:]


def option(plan, name):
    return plan[plan.index(name) + 1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("-m 512", "did you mean 512M, 512G or 512T"),
        ("-m 1 TB", "did you mean 1M, 1G or 1T"),
        ("-m lots", "expected a number and a unit"),
        ("-m 0G", "The smallest that does is 256M"),
        ("-m 1024P", "The largest that fits is"),
        ("-c 0", "at least 1 vCPU"),
        ("-c 2", "--clock host up to 255. The largest number that fits is 1"),
        ("-c 256 --clock host", "8 bits. The largest number that fits is 255"),
        ("--pin 3-1", "such as 2,4-7"),
        ("--pin 0 --engine tcg", "--pin is for the host engine"),
        ("--pin 0 -c 2 --clock host", "--pin has no more CPUs"),
        ("--platform-memory 100M", "a platform of 100M cannot work"),
        ("--platform-memory 1P", "this machine has no more RAM"),
        ("--platform-disk 1M", "a platform disk of 1M cannot work"),
        ("--engine exact --platform-cpus 2", "exact engine counts the instructions of one"),
        ("--window 1T", "part of the platform's RAM"),
        ("--ground-truth -m 1P", "runs in real RAM"),
        ("--ground-truth --platform-memory 1G", "cannot be used with"),
        ("--workload memcache", "there are memcached"),
        ("-m 1G --workload touch:size=2G", "the target has no more RAM"),
        ("--workload touch -- true", "cannot be used with"),
        ("--timeout soon", "try 90s"),
        ("--name a/b", "a name is"),
        ("--tty -- top", "--tty needs a terminal"),
        pytest.param("--append " + "x" * 2000, "command line has room for", id="long-append"),
        ("-- true", "qemu-system-x86_64 is not on PATH"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(zerosim, args, message):
    assert message in refusal(zerosim, *args.split())


@pytest.mark.parametrize(
    ("platform", "reason"), [("1G", "this one has 1G"), ("3G", "KVM memory slot")]
)
def test_the_largest_size_that_a_refusal_names_is_accepted(zerosim, platform, reason):
    args = ["--engine", "tcg", "--platform-memory", platform]
    message = refusal(zerosim, "-m", "16T", *args)
    assert reason in message
    largest = re.search(r"The largest that fits is ([\d.]+)T", message)[1]
    assert plans(zerosim, "-m", f"{largest}T", *args)
    assert reason in refusal(zerosim, "-m", f"{float(largest) + 0.01}T", *args)


def test_each_wrong_kernel_has_its_own_message(zerosim, lib):
    (zerosim.cwd / "tree").mkdir()
    (zerosim.cwd / "text").write_text("CONFIG_64BIT=y\n" * 100)
    (zerosim.cwd / "empty").touch()
    (zerosim.cwd / "short").write_bytes((lib / "guest/boot/vmlinuz").read_bytes()[: 1 << 20])
    os.mkfifo(zerosim.cwd / "fifo")
    for path, message in [
        ("absent", "No such file"),
        ("tree", "no arch/x86/boot/bzImage"),
        ("text", "not a bzImage"),
        ("empty", "not a bzImage"),
        ("fifo", "not a bzImage"),
        ("short", "cut short"),
        ("/bin/sh", "ELF file"),
    ]:
        assert re.search(f"--kernel {path}: .*{message}", refusal(zerosim, "--kernel", path))


def test_an_earlier_result_is_never_overwritten(zerosim):
    (zerosim.cwd / "old").mkdir()
    (zerosim.cwd / "old/result.json").write_text("mine")
    assert "old is not empty" in refusal(zerosim, "--out", "old")
    assert "Not a directory" in refusal(zerosim, "--out", "old/result.json")
    assert (zerosim.cwd / "old/result.json").read_text() == "mine"


@pytest.mark.parametrize("size", ["1T", "1t", "1TiB", "1TB", "1 TB", "1024G"])
def test_a_dry_run_prints_both_machines_and_creates_nothing(zerosim, size):
    platform, target = plans(zerosim, "-m", size, "--platform-memory", "2G", "--out", "a,b c")
    assert option(platform, "-m") == f"{2 << 30}B"
    assert option(target, "-m") == f"{1 << 40}B"
    assert [word for word in platform if word.endswith(f"path={zerosim.cwd}/a,,b c")]
    assert not list(zerosim.cwd.iterdir())


def test_doctor_names_the_engine_and_the_largest_target(zerosim):
    done = zerosim.call("doctor", "--engine", "tcg", "--platform-memory", "2G")
    assert done.returncode == 0
    assert re.search(r"engine +tcg: emulated", done.stdout.decode())
    assert re.search(r"largest +7.42T", done.stdout.decode())


def test_doctor_says_what_to_fix(zerosim):
    zerosim.env |= {"PATH": "/nonexistent", "ZEROSIM_LIB": "/nonexistent", "TMPDIR": "/nonexistent"}
    done = zerosim.call("doctor", "--engine", "tcg")
    assert done.returncode == 2
    fixes = re.findall(r"^FIX +(\w+)", done.stdout.decode(), re.M)
    assert fixes == ["qemu", "guest", "platform", "disk"]
