"""Saving a target and restoring it. The runs share one lasting platform, to save its boots."""

import hashlib
import json
import re
import shutil
import signal
import stat
from pathlib import Path

import pytest

from framework import bare
from framework.results import cells, record
from framework.slurm import Cluster
from framework.zerosim import Zerosim, finish, wait_until

PLATFORM = ("--platform", "default")
# Leaves a counter running, with a log in the result and a deleted file open.
PREPARE = r"""
echo overlay >/etc/mine
printf disk | dd of=/dev/vda bs=1M seek=5 status=none conv=fsync
head -c 3M /dev/urandom >/dev/shm/random
md5sum /dev/shm/random >/tmp/sum
cat changes; ls appears 2>/dev/null
0sim-metric prepared 1
exec 3>$ZEROSIM_OUT/log 4>$ZEROSIM_OUT/gone 5<$ZEROSIM_OUT/gone
echo nameless >&4; rm $ZEROSIM_OUT/gone; echo before >&3
mkfifo /tmp/ask /tmp/answer
while read -r _ </tmp/ask; do echo after >&3; echo $((++n)) $(cat <&5) >/tmp/answer; done &
cut -d' ' -f1 /proc/uptime
"""
LOOK = r"""
cut -d' ' -f1 /proc/uptime
od -An -N16 -tx8 /dev/urandom
echo >/tmp/ask; cat /tmp/answer /etc/mine changes appears
dd if=/dev/vda bs=1M skip=5 count=1 iflag=direct status=none | head -c 4; echo
md5sum --quiet -c /tmp/sum && echo intact
printf wipe | dd of=/dev/vda bs=1M seek=5 status=none conv=fsync; echo mine >/etc/mine
"""


@pytest.fixture(scope="module")
def zerosim(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("a b,é")) as zerosim:
        zerosim.output("platform", "start", "--platform-memory", "1G", "--platform-disk", "1G")
        yield zerosim


@pytest.fixture(scope="module")
def saving(zerosim):
    (zerosim.cwd / "changes").write_text("old\n")
    machine = ("-m", "8G", "--window", "16M", "--scratch-disk", "1T", *zerosim.quick)
    return zerosim.run(*PLATFORM, *machine, "--save", "saved", "--", "bash", "-c", PREPARE).ok()


@pytest.fixture
def copy(zerosim, saving):
    yield shutil.copytree(zerosim.cwd / "saved", zerosim.cwd / "copy")
    shutil.rmtree(zerosim.cwd / "copy")


def digests(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}


def drafts(zerosim):
    return list(zerosim.cwd.glob(".0sim-draft-*"))


def test_two_runs_at_once_each_go_on_from_the_checkpoint(zerosim, saving):
    folder = zerosim.cwd / "saved"
    before = digests(folder)
    (zerosim.cwd / "changes").write_text("new, and longer\n")
    (zerosim.cwd / "appears").write_text("here\n")
    args = (*PLATFORM, "--from", "saved", "--", "bash", "-c", LOOK)
    with zerosim.start(*args) as one, zerosim.start(*args) as other:
        runs = [finish(*one).ok(), finish(*other).ok()]

    saved_at, randoms = float(saving.stdout.split()[-1]), set()
    for run in runs:
        uptime, random, *rest = run.stdout.decode().splitlines()
        assert rest == ["1 nameless", "overlay", "new, and longer", "here", "disk", "intact"]
        assert saved_at <= float(uptime) < saved_at + 1
        randoms.add(random)
        assert (run.out / "log").read_text() == "before\nafter\n"
        assert (run.result["from"], run.result["metrics"]) == (saving.result["saved"], {})
        assert run.result["target"]["memory_bytes"] == 8 << 30
        assert "no guard" not in run.stderr
    assert len(randoms) == 2
    assert (saving.out / "log").read_text() == "before\n"
    assert digests(folder) == before


def test_a_checkpoint_is_small_and_private(zerosim, saving):
    folder = zerosim.cwd / "saved"
    # Its struct page array alone is 128M.
    assert (folder / "data").stat().st_size < 48 << 20
    assert not any(
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.iterdir()]
    )


def test_a_checkpoint_of_a_restored_target_outlives_its_parent(zerosim, copy):
    ask = "echo >/tmp/ask; cat /tmp/answer"
    zerosim.run(*PLATFORM, "--from", copy, "--save", "child", "--", "sh", "-c", ask).ok()
    (copy / "data").write_bytes(b"")
    script = f"{ask}; md5sum --quiet -c /tmp/sum"
    assert zerosim.run(*PLATFORM, "--from", "child", "--", "sh", "-c", script).ok().stdout == b"2\n"


def test_a_restored_target_that_ends_at_once_has_touched_its_memory(zerosim, saving):
    run = zerosim.run(*PLATFORM, "--from", "saved", "sh", "-c", "echo c >/proc/sysrq-trigger")
    touched = saving.result["memory"]["touched_bytes"]
    assert run.ended("panic", 123).result["memory"]["touched_bytes"] > touched / 2


def test_a_command_that_fails_saves_nothing(zerosim, saving):
    run = zerosim.run(*PLATFORM, "--from", "saved", "--save", "not", "--", "false")
    assert "nothing was saved in not" in run.ended("failed", 1).stderr
    assert not (zerosim.cwd / "not").exists()
    assert drafts(zerosim) == []


def test_a_kill_leaves_no_checkpoint_and_the_next_save_clears_up(zerosim, saving):
    with zerosim.start(*PLATFORM, "--from", "saved", "--save", "killed", "true") as (process, _):
        wait_until(lambda: any((d / "data").stat().st_size for d in drafts(zerosim)), 0.01)
        process.send_signal(signal.SIGKILL)
    assert not (zerosim.cwd / "killed").exists()
    zerosim.run(*PLATFORM, "--from", "saved", "--save", "killed", "false").ended("failed", 1)
    assert drafts(zerosim) == []


def test_a_disk_that_fills_leaves_no_checkpoint(zerosim, saving):
    limit = (zerosim.cwd / "saved/kernel").stat().st_size + 4096
    zerosim.wrapper = ["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={limit}"]
    try:
        run = zerosim.run(*PLATFORM, "-m", "256M", *zerosim.quick, "--save", "full", "true")
    finally:
        zerosim.wrapper = []
    assert "cannot save full: File too large" in run.ended("simulator-error", 125).stderr
    assert not (zerosim.cwd / "full").exists()
    assert drafts(zerosim) == []


@pytest.mark.soak
def test_nor_does_a_file_system_that_is_really_full(zerosim, saving):
    room = (zerosim.cwd / "saved/kernel").stat().st_size + (1 << 20)
    script = (
        f'mkdir small; mount -t tmpfs -o size={room} none small; "$@" || s=$?; ls -A small; exit $s'
    )
    zerosim.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]
    try:
        run = zerosim.run(*PLATFORM, "--from", "saved", "--save", "small/full", "true")
    finally:
        zerosim.wrapper = []
    assert "cannot save small/full: No space left" in run.ended("simulator-error", 125).stderr
    assert run.stdout == b""


def test_a_running_command_goes_on_in_both_targets(zerosim):
    script = """
        mkdir $ZEROSIM_OUT/d; echo early >$ZEROSIM_OUT/d/file; echo started
        until [ -e go ]; do sleep 0.1; done
        cat $ZEROSIM_OUT/d/file; exit 3
    """
    target = zerosim.detach("live", "-m", "256M", *zerosim.quick, "--", "sh", "-c", script)
    wait_until(lambda: (target.out / "stdout").exists() and (target.out / "stdout").read_text())
    for name in ["first", "second"]:
        zerosim.output("checkpoint", "live", name)
    assert "it exists" in zerosim.refusal("checkpoint", "live", "first")

    (zerosim.cwd / "go").touch()
    zerosim.call("exec", "live", "true")
    assert target.wait_for_end().ended("failed", 3).stdout == b"started\nearly\n"
    assert zerosim.run(*PLATFORM, "--from", "second").ended("failed", 3).stdout == b"early\n"
    (zerosim.cwd / "go").unlink()
    assert zerosim.run(*PLATFORM, "--from", "first", "echo", "new").ok().stdout == b"new\n"
    assert "--scratch-disk" in zerosim.refusal("run", "--from", "first", "--memory-limit", "16M")


def test_a_target_that_had_no_command_gives_a_shell(zerosim, saving):
    zerosim.detach("idle", "--from", "saved")
    zerosim.output("checkpoint", "idle", "idle")
    zerosim.output("stop", "idle")
    zerosim.run(*PLATFORM, "--from", "idle", stdin=b"exit 4\n").ended("failed", 4)


def test_no_vcpus_clock_steps_back_or_jumps_across_a_restore(zerosim):
    bare.compile_static([Path(__file__).with_name("steps.c")], zerosim.cwd / "steps", ["-pthread"])
    args = ("-m", "256M", "-c", "2", "--drift", "5ms", "--loose-clock", *zerosim.quick)
    start = "./steps >/tmp/steps & echo $! >/tmp/pid; sleep 0.05"
    zerosim.run(*PLATFORM, *args, "--save", "busy", "--", "sh", "-c", start).ok()
    end = "sleep 0.02; kill $(cat /tmp/pid); until [ -s /tmp/steps ]; do :; done; cat /tmp/steps"
    steps = zerosim.run(*PLATFORM, "--from", "busy", "--", "sh", "-c", end).ok().metrics
    # The longest are the turns of the agent and of the shells, on the same vCPUs.
    assert 0 < steps["shortest_cycles"] <= steps["longest_cycles"] < 100e6


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--from saved -m 16G", "has --memory=8G, which --memory=16G contradicts"),
        ("--from saved --network", "has no --network, which --network contradicts"),
        ("--from saved --slow-disk latency=1ms", "has no --slow-disk"),
        ("--from saved --engine tcg", "has --engine=exact"),
        ("--from saved --workload boot", "needs a target that has booted with initcall_debug"),
        ("--from saved --window 0M", "needs zbit"),
        ("--from saved --ground-truth", "cannot be used with"),
        ("--from absent", "absent: there is no such checkpoint"),
        ("--from .", "it is no checkpoint"),
        ("--save saved", "saved: it exists"),
        ("--save changes/new", "changes is no folder"),
        ("--save same --out ./same", "name the same folder"),
    ],
)
def test_what_contradicts_a_checkpoint_is_refused(zerosim, saving, args, message):
    assert message in zerosim.refusal("run", *args.split())


def test_options_that_agree_with_it_are_accepted(zerosim, saving):
    options = ["-m", "8192M", "--memory-limit", "16M", *zerosim.quick]
    plan = zerosim.output("run", "--dry-run", "--from", "saved", *options)
    assert re.search(r"pc-q35-\d+\.\d+,.* -incoming defer", plan)


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1
    file.write_bytes(data)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: (c / "data").write_bytes((c / "data").read_bytes()[:-1]), "it is truncated"),
        (lambda c: flip(c / "data", -1), "data is damaged"),
        (lambda c: flip(c / "kernel", 999), "kernel is damaged"),
        (lambda c: edit(c / "checkpoint.json", "=8G", "=9G"), "checkpoint.json is damaged"),
        (lambda c: edit(c / "checkpoint.json", '"format": 1', '"format": 2'), "use a later 0sim"),
        (lambda c: (c / "checkpoint.json").write_text("{"), "checkpoint.json is damaged"),
    ],
)
def test_damage_that_is_quick_to_find_is_refused(zerosim, copy, damage, message):
    damage(copy)
    assert message in zerosim.refusal("run", "--from", copy, "true")


def test_damaged_memory_ends_the_run_when_it_is_read(zerosim, copy):
    data = bytearray((copy / "data").read_bytes())
    for offset in range(len(data) // 10, len(data) * 8 // 10, 4096):
        data[offset] ^= 1
    (copy / "data").write_bytes(data)
    run = zerosim.run(*PLATFORM, "--from", copy, "--", "md5sum", "-c", "/tmp/sum")
    assert "the checkpoint's data is damaged" in run.ended("simulator-error", 125).stderr
    assert run.stdout == b""


@pytest.mark.soak
def test_a_cpu_that_lacks_a_feature_of_the_saved_target_is_refused(zerosim, saving):
    zerosim.wrap_qemu('set -- "${@/#max,/max,avx2=off,}"')
    try:
        run = zerosim.run("--from", "saved", "echo", "ran")
    finally:
        del zerosim.env["ZEROSIM_QEMU"]
    assert "lacks features that the saved target has: bits 0x20 of CPUID 0x7.0:EBX" in run.stderr
    assert run.ended("simulator-error", 125).stdout == b""


def here(zerosim, file):
    zerosim.output("sweep", file)


def on_the_queue(zerosim, file):
    zerosim.output("sweep", "--queue", file)
    wait_until(
        lambda: json.loads(zerosim.output("queue", "--json"))["sweeps"][0]["state"] == "done"
    )


def on_slurm(zerosim, file):
    with Cluster(zerosim.env) as cluster:
        zerosim.output("sweep", "--slurm", file)
        wait_until(lambda: not cluster.call("squeue", "--noheader"), interval=1)


@pytest.mark.parametrize(
    "make", [on_the_queue, *(pytest.param(way, marks=pytest.mark.soak) for way in [here, on_slurm])]
)
def test_a_sweeps_repeats_start_from_one_setup(zerosim, make):
    file = zerosim.cwd / f"{make.__name__}.toml"
    file.write_text(f"""
        memory = "256M"
        kernel = '{zerosim.quick_kernel}'
        append = "quiet"
        platform = "default"
        setup = "od -An -N4 -tu4 /dev/urandom >/tmp/n"
        command = "0sim-metric n $(cat /tmp/n)"
        repeats = 2
    """)
    setup, *runs = zerosim.output("sweep", "--dry-run", file).splitlines()
    assert ("--save=" in setup, ["--from=" in run for run in runs]) == (True, [True, True])
    make(zerosim, file)
    sweep = zerosim.cwd / "0sim-results" / file.stem
    first, second = map(record, cells(sweep))
    assert first["metrics"]["n"] == second["metrics"]["n"]
    assert first["from"] == second["from"] is not None
    assert len(list((sweep / "checkpoints").iterdir())) == 1
    assert json.loads((sweep / "sweep.json").read_text())["format"] == 2
    assert zerosim.output("sweep", "--dry-run", file) == ""
