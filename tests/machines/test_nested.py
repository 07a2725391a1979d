"""The kvm engine, inside an emulated machine with nested SVM.

That machine is the ground truth's, booted with kernel-0sim, whose KVM knows the emulator's flaws.
It could be its own platform, so --platform-memory rules the host engine out.
"""

import json
import shlex

import pytest

from framework.zerosim import GIB, MIB

EMBEDDED = "--platform-memory 2G"
# It stands in for a cloud VM in which the platform gets no further than its firmware.
HANGS_UNDER_KVM = """case $* in *'-accel kvm'*) echo >>/tmp/tries; set -- -S "$@" ;; esac"""


@pytest.fixture
def on_the_machine(zerosim, program, platform_kernel):
    def run(script, lib):
        machine = ["--ground-truth", "-m", "5G", "--kernel", platform_kernel]
        machine += ["--cpu-features", "+svm", "--append", "mitigations=off quiet"]
        setup = 'PATH=$0:$PATH; export ZEROSIM_LIB=$1; cd "$ZEROSIM_OUT"\n'
        command = ["sh", "-ec", setup + script, program.parent, lib]
        return zerosim.run(*machine, "--", *command, timeout=3600).ok()

    return run


def result(run, name):
    return json.loads((run.out / name / "result.json").read_text())


def test_auto_tries_kvm_and_runs_a_target_on_it(on_the_machine, quick_lib):
    options = "-m 512M --window 16M --workload verify:size=32M"
    run = on_the_machine(f"0sim run {EMBEDDED} --out inner {options}", quick_lib)
    inner = result(run, "inner")
    assert (inner["outcome"], inner["platform"]["engine"]) == ("ok", "kvm")
    assert run.metrics["verified_bytes"] == 32 * MIB
    assert inner["memory"]["decompressed_bytes"] > 0
    # Its verdict rests on what was measured.
    assert 0 < inner["clock"]["leak_s"] < inner["clock"]["run_s"]
    assert inner["clock"]["doubts"][0].startswith("exits leaked about")
    assert all("% of its running time" in doubt for doubt in inner["clock"]["doubts"])


@pytest.mark.machines
def test_without_the_retry_of_int_0x19_no_target_gets_past_its_firmware(on_the_machine, quick_lib):
    options = "--engine kvm --platform-append kvm_amd.tcg_errata=0 -m 512M --append loglevel=7"
    run = on_the_machine(f"! 0sim run --out inner --timeout 30s {options} -- true", quick_lib)
    assert result(run, "inner")["platform"]["kernel"]
    assert result(run, "inner")["outcome"] in {"panic", "timeout"}
    assert (run.out / "inner/console.log").read_text() == ""


@pytest.mark.machines
def test_the_default_target_runs(on_the_machine, lib):
    run = on_the_machine(f"0sim run {EMBEDDED} --out inner -- free -b", lib)
    print(run.stderr, result(run, "inner")["clock"])
    assert result(run, "inner")["platform"]["engine"] == "kvm"
    assert 15 * GIB < int(run.stdout.split(b"Mem:")[1].split()[0]) <= 16 * GIB


@pytest.mark.machines
def test_linux_keeps_its_memory_and_its_time(on_the_machine, quick_lib, passed):
    run = on_the_machine(f"0sim selftest {EMBEDDED} || true", quick_lib)
    assert passed(run.stdout.decode())["engine"].startswith("kvm")


@pytest.mark.machines
def test_where_kvm_hangs_auto_says_so_goes_on_and_remembers(zerosim, on_the_machine, quick_lib):
    qemu = zerosim.wrap_qemu(HANGS_UNDER_KVM)
    # It is for the platform, and not for the machine.
    del zerosim.env["ZEROSIM_QEMU"]
    # An emulator in an emulator is not worth waiting for.
    script = f"""
        export ZEROSIM_QEMU={shlex.quote(str(qemu))}
        for run in first second; do
            ! 0sim run -q {EMBEDDED} --timeout 1s --out $run 2>$run.log
        done
        wc -l </tmp/tries
    """
    run = on_the_machine(script, quick_lib)
    reason = "the kvm engine does not work here (the platform did not start within 20s)"
    assert run.stdout == b"1\n"
    assert reason in (run.out / "first.log").read_text()
    for name in ["first", "second"]:
        assert result(run, name)["platform"]["engine"] == "exact"
        assert [warning for warning in result(run, name)["warnings"] if reason in warning]
