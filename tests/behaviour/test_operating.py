"""Detached targets on a lasting platform, and the commands that address them."""

import contextlib
import json
import os
import pty
import random
import select
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from framework.zerosim import GIB, MIB, Detached, Zerosim, finish, wait_until

ARGUMENTS = [b"a b", b"c,d", b"'\"", b"new\nline", "é".encode(), b"\xff", b"", b"--help"]


@pytest.fixture(scope="module")
def zerosim(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("a b,é")) as zerosim:
        zerosim.env |= {"GREETING": "from the start", "HOME": str(zerosim.cwd)}
        zerosim.output("platform", "start", "--platform-memory", "1G", "--platform-disk", "1G")
        yield zerosim


@pytest.fixture
def target(zerosim):
    """The last test's, unless that ended it."""
    for status in zerosim.status()["targets"]:
        if status["name"] == "one" and status["pid"]:
            return Detached(zerosim, "one", Path(status["result"]))
    return zerosim.detach("one", "-m", "256M", *zerosim.quick)


def swap_in_use(zerosim):
    swap = zerosim.platform()["swap"]
    return swap["used_bytes"], swap["thin_fill"]["data"] * swap["thin_fill"]["data_bytes"]


def test_status_tells_an_idle_target_from_a_busy_one(zerosim, target):
    status = target.wait_for("idle")
    assert (status["state"], status["platform"]) == ("running", "default")
    assert (status["memory_bytes"], status["result"]) == (256 * MIB, str(target.out))
    assert zerosim.output("status").splitlines()[1].split()[:3] == ["one", "idle", "256M"]
    with zerosim.popen("exec", "one", "bash", "-c", "while :; do :; done") as busy:
        target.wait_for("running")
        # Its command is hung up on.
        busy.kill()
    target.wait_for("idle")


def test_status_can_be_watched(zerosim, target):
    target.shell("true")
    with zerosim.popen("status", "--watch", "--json", "--platform", "default") as watch:
        times = (json.loads(line)["targets"][0]["target_s"] for line in watch.stdout)
        first = next(times)
        assert any(later > first for later in times)
        watch.stdout.close()
        assert (watch.wait(), watch.stderr.read()) == (0, b"")


def test_a_target_that_keeps_refaulting_is_thrashing(zerosim):
    script = "yes | head -c 64M >/dev/shm/a; while :; do cat /dev/shm/a >/dev/null; done"
    target = zerosim.detach(
        "tight", "-m", "256M", "--window", "16M", *zerosim.quick, "sh", "-c", script
    )
    target.wait_for("thrashing")
    zerosim.output("stop", "tight")


def test_exec_passes_arguments_streams_and_status_unchanged(zerosim, target):
    data = random.Random(1).randbytes(MIB)
    script = r'cat; printf "%s\0" "$PWD" "$GREETING" "$@" >&2; exit 7'
    done = zerosim.call("exec", "one", "--", "sh", "-c", script, "sh", *ARGUMENTS, stdin=data)
    assert (done.returncode, done.stdout) == (7, data)
    assert done.stderr.split(b"\0")[:-1] == [bytes(zerosim.cwd), b"from the start", *ARGUMENTS]
    for command, status in [("no-such-program", 127), ("/etc/passwd", 126)]:
        done = zerosim.call("exec", "one", command)
        assert (done.returncode, command.encode() in done.stderr) == (status, True)
    assert (target.out / "stdout").read_bytes() == b""


def test_exec_returns_although_its_command_leaves_a_child(target):
    assert target.shell("sleep infinity & echo left") == "left\n"


def test_exec_gives_a_shell_on_a_terminal(zerosim, target):
    terminal, user = pty.openpty()
    with zerosim.popen("exec", "one", stdin=user, stdout=user, stderr=user) as shell:
        assert select.select([terminal], [], [], 600)[0]
        os.write(terminal, b"test -t 0 && exit 3\r")
        assert shell.wait() == 3


def test_a_reader_that_stalls_holds_up_only_its_own_command(zerosim, target):
    with zerosim.popen("exec", "one", "yes") as stalled:
        assert stalled.stdout.read(2) == b"y\n"
        target.wait_for("idle")
        assert target.shell("echo here") == "here\n"
        stalled.kill()


def test_what_cannot_be_done_is_refused_by_name(zerosim, target):
    for args, message in [
        (["run", "--detach", "--name", "one"], "called one is running already"),
        (["run", "--detach", "--platform-memory", "2G"], "runs without --platform-memory=2G"),
        (["run", "--detach", "-m", "60T"], "this one has 1G"),
        (["exec", "a\n'b", "true"], r'no target called "a\n'),
        (["stop", "one", "typo"], 'no target called "typo"'),
        (["platform", "stop"], "still runs one"),
        (["platform", "stop", "other"], "no platform called other"),
        (["platform", "grow", "--disk", "512M"], "The smallest that does is 1G"),
    ]:
        assert message in zerosim.refusal(*args)
    assert target.status["pid"]


def test_a_later_run_sees_a_file_that_has_changed(zerosim, target):
    (zerosim.cwd / "note").write_text("first")
    assert target.shell("cat note") == "first"
    (zerosim.cwd / "note").write_text("second, and longer")
    run = zerosim.run("--platform", "default", "-m", "256M", *zerosim.quick, "cat", "note")
    assert run.ok().stdout == b"second, and longer"


def test_exec_sees_files_as_they_are_when_it_starts(zerosim, target):
    folder = zerosim.cwd / "built"

    def build(program, word):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shutil.copy(program, folder / "program")
        (folder / word).touch()

    build("/bin/sleep", "old")
    assert target.shell("cd built; ls; [ ! -e new ]; ./program 0") == "old\nprogram\n"
    # The old program is still running, in the old folder, while both are replaced.
    script = "cd built; echo up; ./program 100000"
    with zerosim.popen("exec", "one", "sh", "-c", script) as server:
        assert server.stdout.readline() == b"up\n"
        target.shell("until pgrep -x program; do :; done")
        build("/bin/echo", "new")
        assert target.shell("cd built; ./program *; [ ! -e old ]") == "new program\n"
        assert server.poll() is None
        server.kill()

    # A folder that nothing is running from leaves no trace.
    (zerosim.cwd / "brief").mkdir()
    (zerosim.cwd / "brief/file").write_text("inside")
    assert target.shell("cat brief/file") == "inside"
    shutil.rmtree(zerosim.cwd / "brief")
    (zerosim.cwd / "brief").write_text("a file now")
    assert target.shell("cat brief") == "a file now"


def test_no_file_lies_in_the_targets_future(zerosim, target):
    (zerosim.cwd / "Makefile").write_text("$(ZEROSIM_OUT)/made: Makefile\n\t@echo made | tee $@\n")
    assert target.shell("make -s 2>&1; make -s 2>&1") == "made\n"
    (zerosim.cwd / "Makefile").touch()
    assert target.shell("make -s 2>&1; make -s 2>&1") == "made\n"

    # Nor does a copy lie in the user's past.
    target.shell('cp -p Makefile "$ZEROSIM_OUT/copy"')
    copy = target.out / "from-target/copy"
    assert copy.stat().st_mtime_ns == (zerosim.cwd / "Makefile").stat().st_mtime_ns


@pytest.mark.parametrize(("clock", "is_billed"), [("virtual", False), ("host", True)])
def test_a_wait_for_the_users_machine_takes_no_target_time(zerosim, clock, is_billed):
    script = """
        echo watching; start=${EPOCHREALTIME/[.,]/} longest=0
        until [[ -e $ZEROSIM_OUT/done ]]; do
            now=${EPOCHREALTIME/[.,]/}; ((now - start > longest)) && longest=$((now - start))
            start=$now
        done
        echo $longest
    """
    options = ["--platform", "default", "-m", "256M", *zerosim.quick, "--clock", clock]
    with zerosim.start(*options, "bash", "-c", script) as (process, out):
        assert process.stdout.readline() == b"watching\n"
        # The run is the server of the target's files.
        for number, seconds in [(signal.SIGSTOP, 5), (signal.SIGCONT, 2)]:
            process.send_signal(number)
            time.sleep(seconds)
        (out / "from-target/done").touch()
        longest_us = int(finish(process, out).ok().stdout)
    assert longest_us > 2e6 if is_billed else longest_us < 1e4


def test_a_forwarded_port_reaches_a_server_from_loopback_only(zerosim):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        options = ["-m", "256M", *zerosim.quick, "--forward", f"{port}:11211"]
        assert f"127.0.0.1:{port}" in zerosim.refusal("run", *options, "--platform", "default")
    server = zerosim.detach("server", *options, "--", "memcached", "-u", "root", "-l", "127.0.0.1")
    value = random.Random(1).randbytes(300_000)

    def ask():
        client = socket.create_connection(("127.0.0.1", port))
        with client, contextlib.suppress(ConnectionError):
            client.sendall(b"set k 0 0 %d\r\n%s\r\nget k\r\nquit\r\n" % (len(value), value))
            return client.makefile("rb").read()

    assert wait_until(ask, interval=1) == b"STORED\r\nVALUE k 0 300000\r\n%s\r\nEND\r\n" % value
    listening = [line.split()[1] for line in Path("/proc/net/tcp").read_text().splitlines()]
    assert {at for at in listening if at.endswith(f":{port:04X}")} == {f"0100007F:{port:04X}"}
    zerosim.output("stop", server.name)


def test_the_platforms_qemu_is_confined(zerosim, target):
    status = Path(f"/proc/{zerosim.platform()['pid']}/status").read_text()
    assert "NoNewPrivs:\t1\n" in status
    assert "Seccomp:\t2\n" in status


def test_console_follows_until_stop_which_waits_for_the_result(zerosim, target):
    sleeper = ["exec", "one", "sh", "-c", "echo up; sleep infinity"]
    with zerosim.popen("console") as console, zerosim.popen(*sleeper) as sleeper:
        assert sleeper.stdout.readline() == b"up\n"
        target.shell("echo '<2>from the kernel log' >/dev/kmsg")
        assert any(b"from the kernel log" in line for line in console.stdout)
        zerosim.output("stop", "one")
        assert (target.result["outcome"], target.result["exit_code"]) == ("interrupted", 130)
        assert (console.wait(), sleeper.wait()) == (0, 125)
        assert b"has ended" in sleeper.stderr.read()
    assert (target.status["state"], target.status["last_outcome"]) == ("stopped", "interrupted")
    assert "Linux version" in zerosim.output("console", "one")


def test_a_run_whose_output_is_not_read_still_takes_its_target_along(zerosim):
    options = ["--platform", "default", "-m", "256M", *zerosim.quick, "--name", "unread"]
    script = "while :; do echo >>$ZEROSIM_OUT/alive; sleep 0.1; done & yes"
    with zerosim.start(*options, "sh", "-c", script) as (process, out):
        wait_until(lambda: (out / "alive").exists() and (out / "alive").stat().st_size > 20)
        process.terminate()
        assert process.wait() == 130

    def is_still():
        size = (out / "alive").stat().st_size
        time.sleep(3)
        return (out / "alive").stat().st_size == size

    # Without a look at the platform's status, which would tidy up after it.
    wait_until(is_still)


def test_a_target_cannot_redirect_its_result_through_a_share(zerosim):
    (zerosim.cwd / "shared").mkdir()
    (zerosim.cwd / "private").mkdir()
    options = ["--platform", "default", "-m", "256M", *zerosim.quick, "--share", "shared"]
    script = "cd shared && mv out moved && ln -s ../private out"
    zerosim.output("run", *options, "--out", "shared/out", "sh", "-c", script)
    assert list((zerosim.cwd / "private").iterdir()) == []
    assert json.loads((zerosim.cwd / "shared/moved/result.json").read_text())["outcome"] == "ok"


def test_a_killed_run_leaves_a_result_and_nothing_on_the_platform(zerosim):
    (zerosim.cwd / "noise").write_bytes(random.Random(3).randbytes(MIB))
    script = "cat $(yes noise | head -n 96) >/dev/shm/a; touch $ZEROSIM_OUT/full; sleep infinity"
    target = zerosim.detach(
        "doomed", "-m", "256M", "--window", "16M", *zerosim.quick, "sh", "-c", script
    )
    wait_until((target.out / "full").exists)
    assert min(swap_in_use(zerosim)) > 48 * MIB
    os.kill(target.status["pid"], signal.SIGKILL)
    assert "was killed" in target.wait_for_end().ended("interrupted", 130).result["message"]
    wait_until(lambda: max(swap_in_use(zerosim)) < 8 * MIB, interval=1)
    wait_until(lambda: zerosim.processes() == [zerosim.platform()["pid"]])


def test_a_power_cut_ends_the_runs_and_the_next_one_restarts_the_platform(zerosim, target):
    options = ["--platform", "default", "-m", "256M", *zerosim.quick]
    with zerosim.start(*options, "sh", "-c", "echo up; sleep infinity") as (process, out):
        assert process.stdout.readline() == b"up\n"
        os.kill(zerosim.platform()["pid"], signal.SIGKILL)
        for run in [finish(process, out), target.wait_for_end()]:
            assert "the platform died" in run.ended("simulator-error", 125).result["message"]
    wait_until(lambda: not zerosim.processes())
    assert (target.status["state"], zerosim.platform()["state"]) == ("failed", "stopped")

    platform = zerosim.run(*options, "true").ok().result["platform"]
    assert (platform["memory_bytes"], platform["disk_bytes"]) == (GIB, GIB)


def test_a_forced_stop_ends_the_targets_and_leaves_nothing(zerosim, target):
    target.shell("true")
    zerosim.output("platform", "stop", "--force")
    assert target.result["outcome"] == "interrupted"
    wait_until(lambda: not zerosim.processes())
    assert list(zerosim.scratch.iterdir()) == []


@pytest.mark.soak
def test_fifty_runs_leave_the_platforms_memory_where_it_started(zerosim):
    def used_after(runs):
        for _ in range(runs):
            options = ["--platform", "default", "-m", "4G", "--window", "32M", *zerosim.quick]
            zerosim.run(*options, "--workload", "verify:size=64M").ok()
        return min(zerosim.platform()["used_bytes"] for _ in range(3))

    # The first ones fill the platform's caches.
    before, after = used_after(3), used_after(50)
    print(f"used {before} and then {after}; swap and thin space {swap_in_use(zerosim)}")
    assert after - before < 8 * MIB
    wait_until(lambda: max(swap_in_use(zerosim)) < 8 * MIB, interval=1)


@pytest.mark.soak
def test_a_gigabyte_of_binary_output_passes_in_bounded_memory(zerosim):
    block = random.Random(2).randbytes(MIB + 1)
    (zerosim.cwd / "block").write_bytes(block)
    script = "cp block /dev/shm/; for i in $(seq 1024); do cat /dev/shm/block; done; read -r _ || :"
    options = ["--platform", "default", "-m", "256M", *zerosim.quick, "--quiet"]
    with zerosim.start(*options, "sh", "-c", script, stdin=subprocess.PIPE) as (process, out):
        for _ in range(1024):
            assert process.stdout.read(len(block)) == block
        with open(f"/proc/{process.pid}/status") as status:
            (peak_kb,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        run = finish(process, out).ok()
    print(f"0sim peaked at {peak_kb} kB", run.result["memory"], run.result["time"])
    assert run.stdout == b""
    assert peak_kb << 10 < 32 * MIB
    assert run.result["memory"]["platform_peak_bytes"] < 512 * MIB
    with (out / "stdout").open("rb") as kept:
        assert [chunk == block for chunk in iter(lambda: kept.read(len(block)), b"")] == [
            True
        ] * 1024
    (out / "stdout").unlink()
