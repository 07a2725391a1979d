"""The alert rules, run by promtool on made-up series."""

import json
import re
from dataclasses import dataclass

import pytest

from monitoring.prometheus import ALERTS, alert_names, promtool


@dataclass
class Case:
    """Series have a sample each minute, in promtool's notation: `0+60x9` is 0, 60, ... 540."""

    alert: str
    about: str
    series: dict
    minute: int
    # The labels, but for the instance, of the one alert that fires.
    fires: dict | None = None
    summary: str = ""


MTIME = 'node_textfile_mtime_seconds{file="/run/zerosim/metrics/zerosim.prom"}'
STALE = {
    "fires": {"severity": "warning", "file": "/run/zerosim/metrics/zerosim.prom"},
    "summary": "box has stopped reporting",
}
SWAP, SLOTS = "zerosim_swap_bytes", "zerosim_swap_used_bytes"
DATA, METADATA = (f'zerosim_thin_fill_ratio{{part="{part}"}}' for part in ("data", "metadata"))
MEMORY, USED = "zerosim_platform_memory_bytes", "zerosim_platform_memory_used_bytes"
SPILLED = "zerosim_spilled_pages_total"
PAUSED = 'zerosim_target_paused{target="big"}'
HUNG = 'zerosim_target_hung{target="big"}'
UNUSED = 'zerosim_unused_checkpoints{target="big"}'
RESULTS, FREE = "zerosim_results_bytes", "zerosim_results_free_bytes"
PENDING = 'zerosim_target_restart_pending{target="big"}'

CASES = [
    Case("MetricsStale", "the monitor hangs", {MTIME: "0+60x5 300x20"}, 15, **STALE),
    Case("MetricsStale", "the platform is gone", {MTIME: "0+60x5 stale"}, 120, **STALE),
    Case("MetricsStale", "fresh", {MTIME: "0+60x20"}, 15),
    Case("MetricsStale", "a reboot", {MTIME: "0+60x5 stale _x2 540+60x9"}, 9),
    Case("MetricsStale", "another file", {'node_textfile_mtime_seconds{file="a"}': "0x20"}, 15),
    Case(
        "SwapMissing",
        "never set up",
        {SWAP: "0x10"},
        6,
        {"severity": "critical"},
        "box has no swap, so it cannot compress a target's memory",
    ),
    Case("SwapMissing", "still booting", {SWAP: "0x3 100x6"}, 3),
    Case("SwapMissing", "set up", {SWAP: "100x10"}, 6),
    Case(
        "TargetPaused",
        "paused",
        {PAUSED: "0x3 1x5", 'zerosim_target_paused{target="small"}': "0x9"},
        6,
        {"severity": "critical", "target": "big"},
        "The guard has paused target big on box",
    ),
    Case("TargetPaused", "running", {PAUSED: "0x9"}, 6),
    Case("TargetPaused", "resumed", {PAUSED: "1x4 0x4"}, 6),
    Case("TargetPaused", "stopped while paused", {PAUSED: "1x4 stale"}, 6),
    Case(
        "TargetHung",
        "silent",
        {HUNG: "1x12"},
        11,
        {"severity": "warning", "target": "big"},
        "Target big on box gives no sign of life",
    ),
    Case("TargetHung", "only slow", {HUNG: "1x5 0x7"}, 11),
    Case(
        "ResultsFilling",
        "nearly full",
        {RESULTS: "100x10", FREE: "8x10"},
        6,
        {"severity": "warning"},
        "The disk for results is 92% full on box",
    ),
    Case("ResultsFilling", "with room", {RESULTS: "100x10", FREE: "11x10"}, 6),
    Case(
        "TargetNotRestored",
        "booted afresh",
        {UNUSED: "0x2 1x5"},
        6,
        {"severity": "warning", "target": "big"},
        "Target big on box did not go on after a reboot",
    ),
    Case("TargetNotRestored", "its checkpoint is gone", {UNUSED: "1x3 0x4"}, 6),
    Case(
        "SwapFilling",
        "before the guard pauses",
        {SWAP: "100x10", SLOTS: "81x10"},
        2,
        {"severity": "warning"},
        "box uses 81% of its swap slots",
    ),
    Case("SwapFilling", "room left", {SWAP: "100x10", SLOTS: "79x10"}, 6),
    Case("SwapFilling", "no swap", {SWAP: "0x10", SLOTS: "1x10"}, 6),
    Case(
        "DiskFilling",
        "data",
        {DATA: "0.81x5", METADATA: "0.1x5"},
        2,
        {"severity": "critical", "part": "data"},
        "Thin swap's data is 81% full on box",
    ),
    Case(
        "DiskFilling",
        "metadata",
        {DATA: "0.1x5", METADATA: "1x5"},
        2,
        {"severity": "critical", "part": "metadata"},
        "Thin swap's metadata is 100% full on box",
    ),
    Case("DiskFilling", "room left", {DATA: "0.79x5", METADATA: "0.79x5"}, 2),
    Case("DiskFilling", "no disk", {SWAP: "100x5"}, 2),
    Case(
        "MemoryShort",
        "nearly full",
        {MEMORY: "100x10", USED: "96x10"},
        6,
        {"severity": "warning"},
        "box uses 96% of its memory",
    ),
    Case("MemoryShort", "room left", {MEMORY: "100x10", USED: "94x10"}, 6),
    Case("MemoryShort", "a peak", {MEMORY: "100x10", USED: "50x3 99x3"}, 6),
    Case(
        "Spilling",
        "300 pages a second",
        {SPILLED: "0+18000x30"},
        25,
        {"severity": "info"},
        "box keeps spilling to disk, so its targets run slowly",
    ),
    Case("Spilling", "200 pages a second", {SPILLED: "0+12000x30"}, 25),
    Case("Spilling", "a burst", {SPILLED: "0x20 1000000x10"}, 25),
    Case(
        "RestartPending",
        "for an hour",
        {PENDING: "1x70"},
        61,
        {"severity": "info", "target": "big"},
        "Target big on box runs with its old settings",
    ),
    Case("RestartPending", "just rebuilt", {PENDING: "0x50 1x20"}, 61),
    Case("RestartPending", "current", {PENDING: "0x70"}, 61),
]


def on_the_box(series):
    name, _, labels = series.rstrip("}").partition("{")
    return f'{name}{{instance="box",{labels}}}'


def action(case):
    """The rule's own advice. promtool compares all annotations or none."""
    rule = rf"alert: Zerosim{case.alert}\n(?:.+\n)*? +action: (.+)"
    text = re.search(rule, ALERTS.read_text())[1].strip('"')
    return re.sub(r"\{\{ \$labels\.(\w+) }}", lambda label: case.fires[label[1]], text)


def run(case, folder):
    expected = []
    if case.fires:
        annotations = {"summary": case.summary, "action": action(case)}
        expected = [
            {"exp_labels": {"instance": "box"} | case.fires, "exp_annotations": annotations}
        ]
    test = {
        "interval": "1m",
        "input_series": [
            {"series": on_the_box(series), "values": values}
            for series, values in case.series.items()
        ],
        "alert_rule_test": [
            {
                "alertname": f"Zerosim{case.alert}",
                "eval_time": f"{case.minute}m",
                "exp_alerts": expected,
            }
        ],
    }
    # JSON is YAML.
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    return promtool("test", "rules", folder / "test.yml")


def test_the_rules_are_valid():
    result = promtool("check", "rules", "--lint-fatal", ALERTS)
    assert result.returncode == 0, result.stdout
    assert f"{len(alert_names())} rules found" in result.stdout


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.alert}: {case.about}")
def test_alert(case, tmp_path):
    result = run(case, tmp_path)
    assert result.returncode == 0, result.stdout


def test_an_unexpected_alert_fails_its_case(tmp_path):
    result = run(Case("SwapMissing", "wrongly quiet", {SWAP: "0x10"}, 6), tmp_path)
    assert result.returncode != 0
    assert "box has no swap" in result.stdout


@pytest.mark.parametrize("fires", [True, False], ids=["firing", "quiet"])
def test_every_alert_has_a_case(fires):
    assert {f"Zerosim{case.alert}" for case in CASES if bool(case.fires) == fires} == alert_names()
