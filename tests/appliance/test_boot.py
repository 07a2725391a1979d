"""An appliance comes up tuned, and serves the members of its group alone."""

import json

import pytest

SMALL = "0sim run -m 256M --append quiet --out out"


def test_zswap_uses_ztier_and_the_stride_codec(node):
    values = node.succeed("cd /sys/module/zswap/parameters; cat enabled zpool compressor")
    assert values.split() == ["Y", "ztier", "stride"]


def test_the_tuning_is_applied(node):
    assert "[madvise]" in node.succeed("cat /sys/kernel/mm/transparent_hugepage/enabled")
    assert node.succeed("cat /proc/sys/vm/page-cluster") == "0"


def test_doctor_tells_a_member_what_the_machine_can_simulate(node):
    report = node.succeed("0sim doctor", user="alice")
    assert "host: this machine runs kernel-0sim" in report
    assert "8G on /dev/mapper/zerosim-swap" in report


def test_a_member_runs_a_target_without_root(node):
    script = (
        f"{SMALL} --quiet -- touch /run/0sim/out/made; stat -c %U out/made; cat out/result.json"
    )
    owner, record = node.succeed(script, user="alice").split("\n", 1)
    result = json.loads(record)
    assert owner == "alice"
    assert (result["platform"]["engine"], result["warnings"]) == ("host", [])
    assert result["time"]["hidden_s"] > 0


def test_anybody_else_is_refused(node):
    for command in [f"{SMALL} -- true", "0sim status"]:
        status, message = node.run(command, user="bob")
        assert status == 2, message
        assert "only members of the group zerosim" in message
    assert "Permission denied" in node.fail("exec 3<>/dev/kvm", user="bob")


def test_a_cpu_that_is_not_there_is_refused(node):
    assert "--pin has CPU 9" in node.fail(f"{SMALL} --pin 0,9 -- true", user="alice")


@pytest.mark.soak
def test_roots_qemu_has_no_privileges_and_dies_with_0sim(node):
    node.succeed("mkdir -m 700 /root/own; cd /root/own; echo secret >file; chmod 600 file")
    node.succeed(f"cd /root/own; {SMALL} -- cp file /run/0sim/out")
    owners = node.succeed("cd /root/own/out; cat file; stat -c %U . file")
    assert owners.split() == ["secret", "root", "root"]

    node.succeed(f"cd /root/own; {SMALL}2 -- sleep infinity &>/dev/null &")
    qemu = node.wait_for(lambda: node.run("pgrep --uid zerosim qemu")[1].strip())
    assert "0000000000000000" in node.succeed(f"grep CapPrm /proc/{qemu}/status")
    (target,) = node.targets().values()
    node.succeed(f"kill -9 {target['pid']}")
    node.wait_for(lambda: node.run("pgrep --uid zerosim")[0] == 1)
