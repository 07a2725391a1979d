"""The node exporter serves our metrics, and Prometheus would take them."""

import pytest

from framework.zerosim import GIB

SCRAPE = "curl --silent --fail --globoff 'http://127.0.0.1:9100/metrics?collect[]=textfile'"
KEPT = '{target="kept"}'


def scrape(node):
    lines = node.run(SCRAPE)[1].splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def has_spare(metrics):
    return any(name.startswith("zerosim_target_") and "spare" in name for name in metrics)


@pytest.fixture(scope="module")
def metrics(node):
    node.wait_for_target("kept")

    def booted():
        metrics = scrape(node)
        # They are written every few seconds, and an earlier test has just ended this target.
        return (
            not has_spare(metrics)
            and metrics.get(f"zerosim_target_touched_bytes{KEPT}")
            and metrics
        )

    return node.wait_for(booted)


def test_the_metrics_describe_the_target_and_the_platform(metrics):
    assert metrics["node_textfile_scrape_error"] == 0
    assert metrics["zerosim_targets"] == 1
    assert metrics[f"zerosim_target_memory_bytes{KEPT}"] == GIB
    assert metrics[f"zerosim_target_time_seconds_total{KEPT}"] > 0
    assert metrics[f"zerosim_target_hidden_seconds_total{KEPT}"] > 0
    assert metrics["zerosim_zero_pages_total"] > 0
    assert 0 < metrics["zerosim_pool_bytes"] < metrics["zerosim_compressed_pages"] * 4096
    assert metrics["zerosim_recorded_pages_total"] > 0
    assert (
        metrics[f"zerosim_target_hung{KEPT}"] == metrics[f"zerosim_unused_checkpoints{KEPT}"] == 0
    )
    assert 0 < metrics["zerosim_results_free_bytes"] < metrics["zerosim_results_bytes"]
    assert 0 < metrics['zerosim_thin_fill_ratio{part="data"}'] < 1
    used = metrics["zerosim_platform_memory_used_bytes"]
    assert metrics["zerosim_density_ratio"] == pytest.approx(GIB / used)


@pytest.mark.usefixtures("metrics")
def test_promtool_accepts_the_metrics_and_the_rules(node):
    node.succeed(f"{SCRAPE} | grep zerosim_ | promtool check metrics")
    rules = '"$(dirname "$(realpath "$(command -v 0sim)")")/../share/0sim/alerts.yml"'
    assert "SUCCESS" in node.succeed(f"promtool check rules {rules}")


def test_the_exporter_listens_on_loopback_alone(node):
    tables = node.succeed("cat /proc/net/tcp*").splitlines()
    listening = {fields[1] for fields in map(str.split, tables) if fields[3] == "0A"}
    assert {address for address in listening if address.endswith(":238C")} == {"0100007F:238C"}


@pytest.mark.usefixtures("metrics")
def test_a_target_that_is_killed_leaves_the_metrics(node):
    node.succeed("systemctl start zerosim-target@spare")
    node.wait_for(lambda: scrape(node)["zerosim_targets"] == 2)
    node.succeed("systemctl kill --signal=KILL zerosim-target@spare")
    node.wait_for(lambda: scrape(node)["zerosim_targets"] == 1)
    assert not has_spare(scrape(node))
    assert node.succeed("ls -A /run/zerosim/targets | wc -l") == "1"
    node.wait_for(lambda: node.unit("zerosim-target@spare", "ActiveState") == "failed")
    node.wait_for(lambda: node.targets()["spare"]["last_outcome"] != "lost")
    spare = node.targets()["spare"]
    assert (spare["state"], spare["last_outcome"]) == ("failed", "interrupted")
    node.succeed("systemctl reset-failed zerosim-target@spare")
