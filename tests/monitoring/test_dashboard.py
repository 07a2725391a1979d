"""What can be told of the dashboard without Grafana."""

import itertools
import json

import pytest

from monitoring.prometheus import DASHBOARD, promtool

BOARD = json.loads(DASHBOARD.read_text())
PANELS = BOARD["panels"]


def check_queries(queries, folder):
    """Parse them as the rules of a file. An unknown variable, outside a string, is an error."""
    rules = [
        {"record": f"query_{index}", "expr": query.replace("$__rate_interval", "1m")}
        for index, query in enumerate(queries)
    ]
    (folder / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    return promtool("check", "rules", folder / "rules.yml")


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_panel_has_valid_queries_of_the_chosen_platform(panel, tmp_path):
    queries = [target["expr"] for target in panel["targets"]]
    assert queries
    result = check_queries(queries, tmp_path)
    assert result.returncode == 0, result.stdout

    assert panel["datasource"]["uid"] == "${datasource}"
    for query in queries:
        metrics = query.count("zerosim_") + query.count("node_")
        assert query.count('{instance="$instance"') == metrics
    assert len({target["refId"] for target in panel["targets"]}) == len(queries)
    assert panel["fieldConfig"]["defaults"]["unit"]


def test_an_invalid_query_is_refused(tmp_path):
    result = check_queries(["rate(zerosim_zero_pages_total)"], tmp_path)
    assert result.returncode != 0
    assert "expected type range vector" in result.stdout


def test_the_variables_are_declared():
    assert [item["name"] for item in BOARD["templating"]["list"]] == ["datasource", "instance"]


def test_the_panels_tile_the_grid():
    cells = [
        cell
        for at in (panel["gridPos"] for panel in PANELS)
        for cell in itertools.product(
            range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"])
        )
    ]
    assert sorted(cells) == list(itertools.product(range(max(cells)[0] + 1), range(24)))
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)
