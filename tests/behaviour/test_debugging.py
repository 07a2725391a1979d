"""gdb on the stock kernel, in a target that has every optional device."""

import os
import re
import signal
import socket
import subprocess
import time

import pytest

from framework.zerosim import MIB, Zerosim

SHARE = "a share, \"é\" = 'x'\n"
STOP_S = 30
# Prints the longest step of the target's clock, in microseconds, once there is a file `done`.
WATCH_CLOCK = """
echo watching
longest=0 then=${EPOCHREALTIME/[.,]/}
until [[ -e /dev/shm/done ]]; do
    now=${EPOCHREALTIME/[.,]/}
    ((now - then > longest)) && longest=$((now - then))
    then=$now
done
echo $longest
"""


@pytest.fixture(scope="module")
def zerosim(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("debugging")) as zerosim:
        # A stop is timed on the wall, which the exact engine's own clock does not keep up with.
        zerosim.output("platform", "start", "--engine", "tcg", "--platform-memory", "1G")
        yield zerosim


@pytest.fixture(scope="module")
def target(zerosim):
    (zerosim.cwd / SHARE).mkdir()
    devices = ["--nodes", "2", "--scratch-disk", "64M", "--share", SHARE, "--network"]
    return zerosim.detach("debugged", "-m", "512M", "--append", "quiet", *devices)


def gdb(name, *commands, options=()):
    return [
        "gdb",
        name,
        *options,
        "--",
        "-nx",
        "-batch",
        *(a for c in commands for a in ["-ex", c]),
    ]


def longest_step_s(target, stop_s):
    """Of a target's clock, while gdb holds it at a breakpoint."""
    zerosim = target.zerosim
    with zerosim.popen("exec", target.name, "bash", "-c", WATCH_CLOCK) as watcher:
        assert watcher.stdout.readline() == b"watching\n"
        commands = [
            "break schedule",
            "continue",
            f"shell sleep {stop_s}",
            "stepi",
            "info symbol $pc",
        ]
        started = time.monotonic()
        output = zerosim.output(*gdb(target.name, *commands))
        assert time.monotonic() - started > stop_s
        assert re.search(r"^Breakpoint 1, .* in schedule \(\)$", output, re.MULTILINE), output
        assert re.search(r"^schedule \+ \d+ ", output, re.MULTILINE), output
        target.shell("touch /dev/shm/done")
        return int(watcher.communicate()[0]) / 1e6


def test_it_has_two_nodes_of_the_same_size(target):
    output = target.shell("cd /sys/devices/system/node; cat online; ls -d node?/memory[0-9]*")
    assert re.findall(r"^0-1$|^node\d", output, re.M) == ["0-1", *["node0"] * 2, *["node1"] * 2]


def test_it_has_a_blank_disk_that_keeps_what_is_written(target):
    script = """
        cmp -n 1048576 /dev/vda /dev/zero; cat /sys/block/vda/size
        echo kept | dd of=/dev/vda bs=512 seek=9 conv=sync oflag=direct status=none
        dd if=/dev/vda bs=512 skip=9 count=1 iflag=direct status=none | head -n 1
    """
    assert target.shell(script).split() == [str(64 * MIB // 512), "kept"]


def test_it_can_write_to_its_share_and_nowhere_else(zerosim, target):
    zerosim.output("exec", target.name, "sh", "-c", 'echo new | tee "$0/in" out', SHARE)
    assert (zerosim.cwd / SHARE / "in").read_text() == "new\n"
    assert not (zerosim.cwd / "out").exists()


def test_it_can_reach_this_machine(zerosim, target):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(600)
        target.shell(f"echo hello >/dev/tcp/10.0.2.2/{server.getsockname()[1]}")
        with server.accept()[0] as connection:
            assert connection.makefile().read() == "hello\n"


def test_a_sysrq_key_gets_its_answer(zerosim, target):
    assert "HELP : loglevel" in zerosim.output("sysrq", target.name, "h")
    assert "one letter or digit" in zerosim.refusal("sysrq", target.name, "\x01x")


def test_gdb_breaks_in_a_kernel_function_and_the_clock_shows_no_gap(target):
    assert "nokaslr" not in target.shell("cat /proc/cmdline")
    step = longest_step_s(target, STOP_S)
    print(f"the longest step was {step} s")
    assert step < 1


def test_the_host_clock_shows_the_gap(zerosim):
    control = zerosim.detach("control", "-m", "256M", "--clock", "host", *zerosim.quick)
    assert longest_step_s(control, 5) > 5
    zerosim.output("stop", "control")


@pytest.mark.soak
def test_a_vmlinux_is_moved_to_where_kaslr_has_put_the_kernel(zerosim, target):
    # Debian strips its vmlinux. Its symbols at their link addresses come from a boot without KASLR.
    plain = zerosim.run(
        "--platform", "default", "-m", "256M", "--append", "nokaslr quiet", "cat", "/proc/kallsyms"
    ).ok()
    linked = dict(reversed(line.split()[:3:2]) for line in plain.stdout.decode().splitlines())
    offset = int(linked["schedule"], 16) - int(linked["_text"], 16)
    banner = f"Linux version {plain.result['target']['kernel']} "
    (zerosim.cwd / "vmlinux.s").write_text(
        f".text\n_text: .skip {offset}\n"
        ".type linked_schedule, @function\nlinked_schedule: .skip 64\n"
        f'.section .rodata\nlinux_banner: .asciz "{banner}"\n.size linux_banner, . - linux_banner\n'
    )
    link = ["cc", "-nostdlib", "-static", f"-Wl,-Ttext=0x{linked['_text']},-e0,--build-id=none"]
    subprocess.run([*link, "-o", SHARE + "vmlinux", "vmlinux.s"], cwd=zerosim.cwd, check=True)

    running = target.shell("grep -w schedule$ /proc/kallsyms").split()[0]
    commands = ["break *linked_schedule", "continue"]
    output = zerosim.output(*gdb(target.name, *commands, options=["--vmlinux", SHARE + "vmlinux"]))
    assert f"Breakpoint 1, 0x{running} in linked_schedule" in output
    assert "cannot use /bin/sh" in zerosim.refusal(*gdb(target.name, options=["--vmlinux=/bin/sh"]))


def test_a_gdb_that_follows_another_at_once_has_symbols(zerosim, target):
    for _ in range(2):
        output = zerosim.output(*gdb(target.name, "info address schedule", "shell sleep 3"))
        assert 'Symbol "schedule" is at 0x' in output


def test_a_killed_gdb_lets_the_target_go_on(zerosim, target):
    commands = ["set breakpoint always-inserted on", "break schedule", "shell sleep 1000"]
    with zerosim.popen(*gdb(target.name, *commands)) as first:
        target.wait_for("debugging")
        assert any(line.startswith(b"Breakpoint 1") for line in first.stdout)
        assert "attached already" in zerosim.refusal(*gdb(target.name))
        os.killpg(first.pid, signal.SIGKILL)
    assert target.shell("sleep 0.1; echo alive") == "alive\n"


def test_a_kernel_that_has_stopped_is_hung_and_can_be_ended(zerosim, target):
    zerosim.output(*gdb(target.name, "break schedule", "continue", "set $pc = stop_this_cpu"))
    stuck = zerosim.call("exec", target.name, "true")
    assert (stuck.returncode, b"has hung" in stuck.stderr) == (125, True)
    target.wait_for("hung")
    assert "has hung; see 0sim stacks" in zerosim.refusal("exec", target.name, "true")
    zerosim.output("stop", target.name)
    assert target.result["outcome"] == "interrupted"
    assert not (target.out / ".scratch-disk").exists()
