"""The manual's generated page is current, its links lead somewhere, and its tutorial works."""

import os
import re
import subprocess

import pytest

from framework.checkout import ROOT
from framework.results import cells, record

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_page_of_commands_is_current(zerosim):
    assert (ROOT / "docs/commands.md").read_text() == zerosim.output("internal", "reference")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_tutorial_reaches_its_finding(zerosim, program):
    page = (ROOT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    env = zerosim.env | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-ec", script], cwd=zerosim.cwd, env=env, text=True)
    assert "too few runs" in output
    assert (zerosim.cwd / output.splitlines()[-1]).is_file()

    small, large = (record(cell)["metrics"] for cell in cells(zerosim.cwd / "0sim-results/boot"))
    boot, pages = (large[name] - small[name] for name in ["boot_ns", "struct_page_ns"])
    assert pages > 0.75 * boot
    stated_s = int(re.search(r"about \*\*(\d+) seconds", page)[1])
    assert pages / (32 - 8) * 4096 / 1e9 == pytest.approx(stated_s, rel=0.15)
