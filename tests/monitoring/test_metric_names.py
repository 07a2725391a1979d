"""The rules, the dashboard and the manual name what `0sim` exports."""

import re

import pytest

from framework.checkout import ROOT
from monitoring.prometheus import ALERTS, DASHBOARD, alert_names

SOURCE = ROOT / "pkgs/zerosim/src/appliance/metrics.rs"
MANUAL = ROOT / "docs/monitoring.md"


def named_in(path):
    return set(re.findall(r"\bzerosim_\w+", path.read_text()))


@pytest.fixture
def exported():
    """Only whole string literals, since the crate zerosim_shared has the same prefix."""
    return set(re.findall(r'"(zerosim_\w+)"', SOURCE.read_text()))


@pytest.mark.parametrize("path", [ALERTS, DASHBOARD], ids=lambda path: path.name)
def test_only_exported_metrics_are_queried(path, exported):
    assert named_in(path)
    assert named_in(path) <= exported


def test_the_manual_lists_the_exported_metrics(exported):
    assert named_in(MANUAL) == exported


def test_the_manual_lists_the_alerts():
    assert set(re.findall(r"`(Zerosim\w+)`", MANUAL.read_text())) == alert_names()
