"""The monitoring files, and the tool that checks them."""

import re
import subprocess

from framework.checkout import ROOT
from framework.nix import tool

ALERTS = ROOT / "pkgs/zerosim/monitoring/alerts.yml"
DASHBOARD = ROOT / "pkgs/zerosim/monitoring/dashboard.json"


def alert_names():
    return set(re.findall(r"- alert: (\w+)", ALERTS.read_text()))


def promtool(*args):
    """The finished process, with all that it said in `stdout`."""
    return subprocess.run(
        [tool("promtool"), *args],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
        check=False,
    )
