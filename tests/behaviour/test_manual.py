"""The manual's generated page is current, its links lead somewhere, and its tutorial works."""

import json
import os
import re
import subprocess

import pytest

from framework.checkout import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_page_of_commands_is_current(zerosim):
    assert (ROOT / "docs/commands.md").read_text() == zerosim.output("internal", "reference")


def test_the_nixos_module_has_every_key_of_a_target(zerosim):
    printed = zerosim.output("internal", "target-keys")
    assert (ROOT / "modules/target-keys.json").read_text() == printed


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
    finding = re.search(r"^(\w+) \(kernel\) will dominate. It grows as n,", page, re.M)
    assert finding[0] in output
    assert (zerosim.cwd / "boot/scale/index.html").is_file()

    again = script.splitlines()[-1].split()[1:]
    assert zerosim.output(*again, "--dry-run") == ""
    first = json.loads(zerosim.output(*again, "--format=json"))["functions"][0]
    stated_s = int(re.search(r"about \*\*(\d+) seconds", page)[1])
    assert (first["name"], first["predicted_s"]) == (finding[1], pytest.approx(stated_s, rel=0.15))
