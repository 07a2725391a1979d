"""An appliance's guard, its commands, and what is left when something is killed."""

import pytest

from framework.zerosim import MIB

GUARD = "zerosim-guard"
SPARE = "zerosim-target@spare"
FILL = "--workload verify:size=1G,data=random"


def qemu_of(node, name):
    pid = node.targets()[name]["pid"]
    return node.wait_for(lambda: node.run(f"pgrep --parent {pid} qemu")[1].strip())


def cgroup_of(node, pid):
    return node.succeed(f"cat /proc/{pid}/cgroup")


def kill_the_guard(node):
    old = node.unit(GUARD, "MainPID")
    node.succeed(f"kill -9 {old}")
    node.wait_for(lambda: node.unit(GUARD, "MainPID") not in (old, "0"))
    node.wait_for(lambda: node.unit(GUARD, "ActiveState") == "active")


def test_members_reach_a_declared_target_and_others_do_not(node):
    assert node.succeed("0sim exec kept bash -c 'echo $NOTE$NOTIFY_SOCKET'", "alice") == "two words"
    assert "no target called" in node.fail("0sim exec kept true", "bob")


def test_a_target_outlives_its_guard(node):
    qemu = qemu_of(node, "kept")
    cgroup = cgroup_of(node, qemu)
    assert f"/{GUARD}.service/target" in cgroup
    kill_the_guard(node)
    assert node.succeed("0sim exec kept echo alive") == "alive"
    assert cgroup_of(node, qemu) == cgroup


def test_a_killed_qemu_is_a_simulator_error(node):
    node.succeed(f"systemctl start {SPARE}")
    qemu = qemu_of(node, "spare")
    node.wait_for(lambda: GUARD in cgroup_of(node, qemu))
    node.succeed(f"kill -9 {qemu}")
    node.wait_for(lambda: node.unit(SPARE, "ActiveState") == "failed")
    result = node.read_json(f"{node.targets()['spare']['result']}/result.json")
    assert (result["outcome"], "SIGKILL" in result["message"]) == ("simulator-error", True)
    node.succeed(f"systemctl reset-failed {SPARE}")


def test_strict_overcommit_is_refused_by_name(node):
    node.succeed("sysctl vm.overcommit_memory=2")
    try:
        assert "vm.overcommit_memory is 2" in node.fail("0sim run -m 64G true", "alice")
    finally:
        node.succeed("sysctl vm.overcommit_memory=0")


def swap_and_thin_bytes(node):
    swap = node.status()["swap"]
    return swap["used_bytes"], swap["thin_fill"]["data"] * swap["thin_fill"]["data_bytes"]


@pytest.mark.soak
@pytest.mark.parametrize("victim", ["0sim", "qemu"])
def test_a_paused_target_stays_so_without_its_guard_and_a_kill_frees_all_it_held(boot, victim):
    with boot("disk") as node:
        node.succeed(f"0sim run -d --name big -m 2G --append quiet {FILL}", "alice")
        big = node.wait_for(lambda: (big := node.targets()["big"])["paused"] and big)
        kill_the_guard(node)
        assert "stays paused" in node.fail("0sim resume big", "alice")
        assert min(swap_and_thin_bytes(node)) > 64 * MIB

        node.succeed(f"kill -9 {big['pid'] if victim == '0sim' else qemu_of(node, 'big')}")
        node.wait_for(lambda: node.run("pgrep --uid alice")[0] == 1)
        outcome = node.read_json(f"{big['result']}/result.json")["outcome"]
        assert outcome == {"0sim": "interrupted", "qemu": "simulator-error"}[victim]
        node.wait_for(lambda: max(swap_and_thin_bytes(node)) < 32 * MIB)
        node.succeed("0sim run -m 256M --append quiet true", "alice")
        assert node.succeed("grep oom_kill /proc/vmstat") == "oom_kill 0"


@pytest.mark.soak
def test_a_power_cut_leaves_a_result_that_says_so(boot, distribution_kernel):
    mount = (
        "systemctl stop zerosim-target@kept; mount /dev/disk/by-id/virtio-state /var/lib/zerosim"
    )
    with boot("targets", distribution_kernel, disks={"swap": 512, "state": 256}) as node:
        node.succeed(f"mkfs.ext4 -q /dev/disk/by-id/virtio-state; {mount}")
        node.succeed("systemctl start zerosim-target@kept")
        result = node.wait_for_target("kept")["result"]
        node.stop()
        node.start()
        node.succeed(f"{mount}; systemctl restart zerosim-targets")
        record = node.read_json(f"{result}/result.json")
        assert (record["outcome"], record["exit_code"]) == ("simulator-error", 125)
        assert "went down" in record["message"]
        assert record["time"]["target_s"] > 0
        node.succeed("systemctl start zerosim-target@kept; 0sim exec kept true")
