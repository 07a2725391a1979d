"""What is decided before anything boots."""

import os
import re
import shlex

import pytest


def refusal(zerosim, *args):
    """With no QEMU to be found, a refusal for any other reason came before any launch."""
    zerosim.env["ZEROSIM_QEMU"] = "/nonexistent"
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
        ("--drift 100", "with a unit, from 10us to 1s"),
        ("--drift 2s", "with a unit, from 10us to 1s"),
        ("-c 2 --cpu-features +waitpkg", "unless you give --loose-clock"),
        ("--drift 1ms --clock host", "a bound on drift needs the virtual clock"),
        ("--idle skip --clock host", "skipping idle time needs the virtual clock"),
        ("-c 1025", "The largest number that fits is 1024"),
        ("--nodes 0", "at least 1 node"),
        ("--nodes 129", "The largest number that fits is 128"),
        ("-m 256M --nodes 3", "each needs 128M"),
        ("-m 9T --nodes 2 --platform-memory 3G", "it has 2 nodes, and one holds 4T"),
        ("--nodes 2 -c 3", "cannot be divided evenly"),
        ("--scratch-disk 1K", "a scratch disk of 1K"),
        ("--share absent", "--share absent: No such file"),
        ("--share /etc/passwd", "--share /etc/passwd: Not a directory"),
        ("--share /", "cannot write everywhere"),
        ("--share /proc/sys", "a target has its own"),
        ("--platform ../up", "a name is"),
        ("--platform a --engine host", "for an embedded platform"),
        ("--detach --tty", "cannot be used with"),
        ("--detach -m 0G", "The smallest that does is 256M"),
        ("--name a,b", "a name is"),
        ("--name é", "a name is"),
        ("-m 32T --platform-address-bits 36 --platform-memory 1G", "The largest that fits is"),
        ("--pin 3-1", "such as 2,4-7"),
        ("--pin 0 --engine tcg", "--pin is for the host engine"),
        ("--pin 0 -c 2", "--pin has no more CPUs"),
        ("--platform-memory 100M", "a platform of 100M cannot work"),
        ("--platform-memory 1P", "this machine has no more RAM"),
        ("--platform-disk 1M", "a platform disk of 1M cannot work"),
        ("--engine tcg --platform-cpus 255", "number that fits is 254"),
        ("--engine tcg --platform-cpus 255", "one stays idle"),
        ("--engine exact --platform-cpus 2", "exact engine counts the instructions of one"),
        ("--window 1M", "a window of 1M cannot work"),
        pytest.param("--platform-append " + "x" * 1025, "1025 bytes in", id="long-platform-append"),
        ("--window 1T", "part of the platform's RAM"),
        ("--forward 8080:80 --forward 8080:81", "port 8080 of this machine twice"),
        ("--ground-truth -m 1P", "runs in real RAM"),
        ("--ground-truth --platform-memory 1G", "cannot be used with"),
        ("--workload memcache", "did you mean memcached?"),
        ("-m 1G --workload touch:size=1G", "leave its size out to fill the target"),
        ("--workload touch -- true", "cannot be used with"),
        ("--timeout soon", "a time with a unit, such as"),
        ("--name a/b", "a name is"),
        ("--tty -- top", "--tty needs a terminal"),
        pytest.param("--append " + "x" * 2000, "command line has room for", id="long-append"),
        ("-- true", "ZEROSIM_QEMU names /nonexistent, which is not a program"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(zerosim, args, message):
    assert message in refusal(zerosim, *args.split())


@pytest.mark.parametrize(("platform", "reason"), [("512M", "has 512M"), ("1G", "this one has 1G")])
def test_the_largest_size_that_a_refusal_names_is_accepted(zerosim, platform, reason):
    args = ["--engine", "tcg", "--platform-memory", platform]
    message = refusal(zerosim, "-m", "60T", *args)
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
    assert not list(zerosim.cwd.iterdir())


def test_a_platforms_own_parameters_come_last_and_stay_text(zerosim):
    text = "zswap.max_pool_percent=5 a=\"b, -c\" $(d) 'é'"
    platform, target = plans(zerosim, "--platform-append", text)
    assert option(platform, "-append").endswith(f" {text}")
    assert "zswap" not in option(target, "-append")


def options(plan, name):
    return [value for flag, value in zip(plan, plan[1:], strict=False) if flag == name]


@pytest.mark.parametrize(("cpus", "remapped"), [(255, False), (256, True), (1024, True)])
def test_over_255_vcpus_get_x2apic_a_split_irqchip_and_remapping(zerosim, cpus, remapped):
    _, target = plans(zerosim, "--engine", "tcg", "--cpus", str(cpus))
    assert option(target, "-smp") == str(cpus)
    assert "x2apic=on" in option(target, "-cpu")
    assert ("kernel-irqchip=split" in option(target, "-machine")) == remapped
    # It has to come before the devices whose interrupts it remaps.
    assert (option(target, "-device") == "intel-iommu,intremap=on,eim=on") == remapped


@pytest.mark.parametrize(("cpus", "emulated", "used"), [(1, 1, None), (2, 3, "1-2")])
def test_several_emulated_cpus_leave_the_first_alone(zerosim, cpus, emulated, used):
    platform, _ = plans(zerosim, "--engine", "tcg", "--platform-cpus", str(cpus))
    params = dict(word.partition("=")[::2] for word in option(platform, "-append").split())
    assert (option(platform, "-smp"), params.get("systemd.cpu_affinity")) == (str(emulated), used)


@pytest.mark.parametrize(("tebibytes", "backends"), [(8, 1), (9, 3), (16, 4)])
def test_ram_is_split_only_to_fit_kvms_slots_and_the_target_is_not_told(
    zerosim, tebibytes, backends
):
    _, target = plans(zerosim, "--engine", "tcg", "--platform-memory", "4G", "-m", f"{tebibytes}T")
    objects = options(target, "-object")
    sizes = [int(re.search(r"size=(\d+)B,reserve=off", text)[1]) for text in objects]
    assert (len(sizes), sum(sizes)) == (backends, tebibytes << 40)
    assert ("numa=off" in option(target, "-append")) == (backends > 1)


def test_no_qemu_has_a_folder_and_none_has_a_network_unless_asked(zerosim):
    for plan in plans(zerosim, "--share", "."):
        assert not {"-netdev", "-fsdev"} & set(plan)
        assert "spawn=deny" in option(plan, "-sandbox")
    assert all("-netdev" in plan for plan in plans(zerosim, "--network"))


@pytest.mark.parametrize(("cpus", "counts"), [(1, True), (2, False)])
def test_an_emulated_platform_counts_instructions_unless_it_has_several_cpus(zerosim, cpus, counts):
    platform, _ = plans(zerosim, "--platform-address-bits", "46", "--platform-cpus", str(cpus))
    assert ("-icount" in platform) == counts


def test_timed_waits_are_hidden_only_while_reads_of_the_clock_are_ordered(zerosim):
    for args, is_hidden in [("-c 2", True), ("-c 1", False), ("-c 2 --loose-clock", False)]:
        assert ("waitpkg=off" in option(plans(zerosim, *args.split())[1], "-cpu")) == is_hidden


def test_a_terabyte_on_39_address_bits_gets_a_budget_of_shadow_tables(zerosim):
    platform, target = plans(zerosim, "-m", "1T", "--platform-address-bits", "39")
    assert (option(platform, "-m"), "npt=0" in option(platform, "-append")) == (f"{2 << 30}B", True)
    assert option(target, "-accel") == f"kvm,kvm-shadow-mem={64 << 20}"


def test_only_the_stock_kernel_boots_quietly_and_only_unless_told_otherwise(zerosim):
    def is_quiet(*args):
        return "panic_print" in option(plans(zerosim, *args)[1], "-append")

    assert is_quiet()
    assert not is_quiet("--append", "a loglevel=7")
    assert not is_quiet("--kernel", zerosim.quick_kernel)


def test_the_qemu_that_came_with_it_is_used_and_an_old_emulator_is_refused(zerosim, lib):
    zerosim.env["PATH"] = "/nonexistent"
    assert re.search(f"qemu +10[.].* at {re.escape(str(lib))}/qemu/", zerosim.output("doctor"))
    zerosim.wrap_qemu("echo QEMU emulator version 7.2.0; exit")
    assert "QEMU 7.2 emulates SVM wrongly" in zerosim.refusal("run", "--engine", "exact")


def test_an_odd_size_is_warned_of(zerosim):
    assert "not a multiple of 2G" in zerosim.output("run", "--dry-run", "-m", "129G")
    assert "not a multiple" not in zerosim.output("run", "--dry-run", "-m", "130G")


def test_doctor_names_the_engine_and_the_largest_target(zerosim):
    done = zerosim.call("doctor", "--engine", "tcg", "--platform-memory", "2G")
    assert done.returncode == 0
    assert re.search(r"engine +tcg: emulated", done.stdout.decode())
    assert re.search(r"largest +62.97T", done.stdout.decode())


def test_doctor_says_what_to_fix(zerosim):
    zerosim.env |= {"PATH": "/nonexistent", "ZEROSIM_LIB": "/nonexistent", "TMPDIR": "/nonexistent"}
    done = zerosim.call("doctor", "--engine", "tcg")
    assert done.returncode == 2
    fixes = re.findall(r"^FIX +(\w+)", done.stdout.decode(), re.M)
    assert fixes == ["qemu", "guest", "platform", "disk"]
