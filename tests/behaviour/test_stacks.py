"""`0sim stacks`, on targets that work and on targets that have hung."""

import re

import pytest

from framework.zerosim import Zerosim, wait_until

# With no root to be found, the kernel waits in silence and never starts the agent.
NO_ROOT = "quiet rdinit=/none root=/dev/none rootwait"
JUMP_TO_ITSELF = 0xFEEB
TIMER = ["update_process_times", "hrtimer_interrupt", "asm_sysvec_apic_timer_interrupt"]
SYSTEM_CALL = ["do_syscall_64", "entry_SYSCALL_64_after_hwframe", "(user mode)"]


@pytest.fixture(scope="module")
def zerosim(program, tmp_path_factory):
    with Zerosim(program, tmp_path_factory.mktemp("stacks")) as zerosim:
        zerosim.output("platform", "start", "--engine", "tcg", "--platform-memory", "1G")
        yield zerosim


@pytest.fixture(autouse=True)
def stop_targets(zerosim):
    """One that spins would slow the next."""
    yield
    zerosim.output(
        "stop", *(target["name"] for target in zerosim.status()["targets"] if target["pid"])
    )


def stacks(target):
    """The text of each vCPU, with no offsets or addresses."""
    output = target.zerosim.output("stacks", target.name)
    output = re.sub(r"\+0x[0-9a-f]+/0x[0-9a-f]+|0x[0-9a-f]+ (?=\(user)", "", output)
    texts = output.split("\n\n")
    assert all(text.startswith(f"vCPU {number}: ") for number, text in enumerate(texts)), output
    return texts


def has_in_order(text, *frames):
    lines = iter(line.strip() for line in text.splitlines())
    return all(frame in lines for frame in frames)


def wait_for_frames(target, vcpu, *frames):
    """A vCPU may be elsewhere for a moment, as in an interrupt."""
    seen = []

    def found():
        seen.append(stacks(target)[vcpu])
        assert len(seen) < 30, seen[-1]
        return has_in_order(seen[-1], *frames) and seen[-1]

    return wait_until(found, interval=0.5)


def gdb(target, *commands):
    arguments = (argument for command in commands for argument in ["-ex", command])
    return target.zerosim.output("gdb", target.name, "--", "-nx", "-batch", *arguments, timeout=100)


def spin_in(function):
    """The command by which gdb makes a function loop for ever."""
    return f"set *(unsigned short *) {function} = {JUMP_TO_ITSELF}"


def test_the_small_kernel_is_unwound_by_frame_pointers(zerosim):
    target = zerosim.detach("small", "-m", "256M", *zerosim.quick)
    target.shell("true")
    assert has_in_order(wait_for_frames(target, 0, "do_idle"), "cpu_startup_entry", "start_kernel")

    target.shell("(while :; do :; done) &>/dev/null & echo $! >/dev/shm/pid")
    wait_until(lambda: re.fullmatch(r"vCPU 0: in user mode, at 0x[0-9a-f]+\n", stacks(target)[0]))

    # It has gone on after each look.
    target.shell("kill $(</dev/shm/pid); dd if=/dev/urandom of=/dev/null bs=8M &>/dev/null &")
    reading = ["vfs_read", "ksys_read", *SYSTEM_CALL]
    wait_for_frames(target, 0, "get_random_bytes_user", *reading)

    gdb(target, spin_in("update_process_times"))
    text = wait_for_frames(target, 0, *TIMER)
    assert "with interrupts off" in text
    assert text.endswith("(user mode)\n")


def test_the_stock_kernel_is_unwound_by_orc_through_a_module_and_an_interrupt(zerosim):
    target = zerosim.detach("stock", "-m", "512M", "-c", "2", "--append", "quiet")
    target.shell("true")
    wait_for_frames(target, 1, "do_idle", "cpu_startup_entry", "start_secondary")

    # A link in the working directory is made by overlayfs, which is a module, in a tmpfs.
    target.shell("taskset -c 1 sh -c 'while ln -sfn . link; do sleep 0.1; done' &>/dev/null &")
    stop = ["break *shmem_symlink", "continue", "delete"]
    gdb(target, *stop, spin_in("shmem_symlink"), spin_in("update_process_times"))
    linking = ["shmem_symlink (interrupted)", "ovl_create_real [overlay]", "do_symlinkat"]
    text = wait_for_frames(target, 1, *TIMER, *linking, *SYSTEM_CALL)
    assert "with interrupts off" in text
    assert "?" not in text


@pytest.mark.soak
@pytest.mark.parametrize("has_kaslr", [False, True])
def test_a_boot_that_hangs_has_symbols_and_so_has_gdb(zerosim, has_kaslr):
    kernel = [] if has_kaslr else ["--kernel", zerosim.quick_kernel]
    target = zerosim.detach("unbooted", "-m", "256M", *kernel, "--append", NO_ROOT)
    target.wait_for("hung")
    wait_for_frames(target, 0, "do_idle", "cpu_startup_entry", "rest_init", "start_kernel")
    assert " in do_idle ()" in gdb(target, "break do_idle", "continue")
