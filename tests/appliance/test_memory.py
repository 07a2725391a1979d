"""With no disk, as on the ISO, a target is still far larger than its platform."""

import json

import pytest

from framework.zerosim import GIB

FILL = "dd if=/dev/urandom of=/dev/null bs=2G count=1 iflag=fullblock"


def run(node, options):
    """The status, the command's output and the result of a member's run."""
    script = f"s=0; 0sim run --out out {options} &>log || s=$?; echo $s; cat out/result.json"
    status, record = node.succeed(f"{script}; echo =====; cat log", "alice").split("\n", 1)
    record, output = record.split("=====")
    return int(status), output, json.loads(record)


def test_128g_boots_on_1g_and_nothing_is_written_to_swap(node):
    assert node.status()["swap"]["devices"] == ["/dev/ram0"]
    status, output, result = run(node, "-m 128G --append quiet -- free -b")
    print(output)
    assert status == 0, output
    assert 125 * GIB < int(output.split("Mem:")[1].split()[0]) <= 128 * GIB
    assert result["platform"]["memory_bytes"] < GIB
    assert result["memory"]["compressed_bytes"] > 1.5 * GIB
    assert result["memory"]["spilled_bytes"] == 0


@pytest.mark.soak
def test_what_does_not_compress_ends_the_run_and_not_the_platform(node):
    status, output, result = run(node, f"-m 4G --append quiet -- {FILL}")
    assert (status, result["outcome"]) == (125, "out-of-budget"), output
    assert result["memory"]["spilled_bytes"] == 0
    assert node.succeed("grep oom_kill /proc/vmstat") == "oom_kill 0"
    node.wait_for_boot()


@pytest.mark.soak
def test_shadow_paging_lifts_the_limit_of_the_address_bits(boot):
    narrow = {"address_bits": 36, "memory": 3072}
    options = "-m 72G --append quiet -- true"
    with boot("diskless", **narrow) as node:
        assert "36 physical address bits" in node.fail(f"0sim run {options}", "alice")
    with boot("diskless", params="kvm_amd.npt=0 kvm.mmio_caching=0", **narrow) as node:
        assert "with shadow paging" in node.succeed("0sim doctor", "alice")
        status, output, result = run(node, options)
        assert (status, result["warnings"]) == (0, []), output
