"""Declared targets, as settings/targets.toml has them and as settings/changed.toml does."""

import pytest

from framework.zerosim import GIB, MIB

KEPT = "zerosim-target@kept"
SHARE = "'/var/lib/a \"share\" %i'"


def states(node):
    return {name: target["state"] for name, target in node.targets().items()}


def test_a_target_starts_at_boot_and_its_text_arrives_unchanged(node):
    kept = node.wait_for_target("kept")
    assert states(node) == {"kept": "running", "removed": "stopped", "spare": "stopped"}
    assert (kept["memory_bytes"], kept["restart_pending"]) == (GIB, False)
    output = node.wait_for(lambda: node.succeed(f"cat {kept['result']}/stdout"))
    assert output == "%i $HOME 'a' \"é\"\ntwo words"


def test_its_qemu_has_no_privileges(node):
    pid = node.unit(KEPT, "MainPID")
    lines = node.succeed(f"cat /proc/$(pgrep --parent {pid})/status").splitlines()
    status = {name: value.split() for name, value in (line.split(":", 1) for line in lines)}
    assert "qemu" in status["Name"][0]
    assert set(status["Uid"]) == {node.succeed("id -u zerosim")}
    assert (int(status["CapBnd"][0], 16), status["NoNewPrivs"]) == (0, ["1"])


def test_only_members_start_and_stop_targets_and_nothing_else(node):
    systemctl = "systemctl --no-ask-password"
    node.fail(f"{systemctl} stop {KEPT}", user="bob")
    node.fail(f"{systemctl} stop zerosim-monitor", user="alice")
    node.succeed(f"{systemctl} start zerosim-target@removed", user="alice")
    assert states(node)["removed"] in ("booting", "running")


def test_a_name_that_is_not_declared_is_refused(node):
    node.fail("systemctl start zerosim-target@typo")
    assert 'declares no target "typo"' in node.log("zerosim-target@typo")


def test_a_rebuild_starts_new_targets_stops_removed_ones_and_leaves_the_rest(node):
    before = node.targets()["kept"]["pid"]
    node.succeed(f"install -d -o zerosim {SHARE}")
    assert node.rebuild("changed"), node.log("zerosim-targets")
    status = node.status()
    added, kept, spare = status["targets"]
    assert (added["name"], spare["state"]) == ("added", "stopped")
    assert added["state"] in ("booting", "running")
    assert node.unit("zerosim-target@removed", "ActiveState") == "inactive"
    assert (kept["pid"], kept["memory_bytes"], kept["restart_pending"]) == (before, GIB, True)
    assert "restart pending" in node.succeed("0sim status", user="alice")
    # Swap has grown under it.
    assert 12 * GIB - 16 * MIB < status["swap"]["bytes"] < 12 * GIB + 16 * MIB


def test_only_a_target_that_asks_gets_a_share_and_a_network(node):
    added = node.wait_for_target("added")
    devices = node.wait_for(lambda: node.succeed(f"cat {SHARE}/devices 2>/dev/null || true"))
    assert devices.split() == ["eth0", "lo"]
    assert node.succeed(f"cat {added['result']}/meminfo.csv").startswith("time_ns,")
    units = [KEPT, "zerosim-target@added"]
    assert [node.unit(unit, "PrivateNetwork") for unit in units] == ["yes", "no"]


def test_a_target_stops_cleanly_and_stays_stopped(node):
    node.succeed(f"systemctl stop {KEPT} zerosim-target@added")
    assert (node.unit(KEPT, "ActiveState"), node.unit(KEPT, "Result")) == ("inactive", "success")
    node.fail("pgrep --uid zerosim")
    kept = node.targets()["kept"]
    assert kept["last_outcome"] == "interrupted"
    assert node.read_json(f"{kept['result']}/result.json")["time"]["target_s"] > 0

    node.succeed("systemctl restart zerosim-targets")
    assert set(states(node).values()) == {"stopped"}


def test_the_next_start_has_the_new_settings(node):
    node.succeed(f"systemctl start {KEPT}")
    kept = node.targets()["kept"]
    assert (kept["memory_bytes"], kept["restart_pending"]) == (2 * GIB, False)


@pytest.mark.soak
def test_a_pinned_target_keeps_to_its_cpu(boot):
    with boot("targets", cpus=2) as node:
        pid = node.wait_for_target("kept")["pid"]

        def allowed(process):
            lines = node.succeed(f"grep -h Cpus_allowed_list /proc/{process}/task/*/status")
            return {line.split()[1] for line in lines.splitlines()}

        assert (allowed(pid), allowed(f"$(pgrep --parent {pid})")) == ({"0-1"}, {"0"})


@pytest.mark.soak
def test_a_shutdown_ends_the_targets_before_it_turns_swap_off(boot):
    with boot("targets", params="systemd.journald.forward_to_console=1") as node:
        node.wait_for_target("kept")
        node.reboot()
        log = node.console.read_text(errors="replace")
        assert log.index("interrupted by SIGTERM") < log.index("Deactivating swap")
