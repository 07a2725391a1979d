"""The crates of `0sim` depend on each other in one direction, and so do the modules of each."""

import re
import tomllib
from graphlib import CycleError, TopologicalSorter

import pytest

from framework.checkout import ROOT

TOOL = ROOT / "pkgs/zerosim"
BELOW = {
    "sys": set(),
    "model": {"sys"},
    "platform": {"model", "sys"},
    "files": {"sys"},
    "profile": {"sys"},
    "runner": {"files", "platform", "profile", "model", "sys"},
    "analysis": {"profile", "model", "sys"},
}


def imports(file, source):
    """The paths in its own crate that a file uses, outside its tests."""
    here = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
    starts = {"crate": [], "super": here[:-1], "self": here}
    text = file.read_text().split("#[cfg(test)]\nmod tests")[0]
    for start, path, group in re.findall(r"\b(crate|super|self)::([\w:]*)(\{[^}]*\})?", text):
        for last in re.findall(r"\w+", group) or [""]:
            yield here, starts[start] + (path + last).split("::")


def check_order(source):
    """Raises CycleError if two modules of one folder need each other, however indirectly."""
    needs = {}
    for file in source.rglob("*.rs"):
        for user, used in imports(file, source):
            pairs = enumerate(zip(user, used, strict=False), start=1)
            if depth := next((depth for depth, (a, b) in pairs if a != b), None):
                needs.setdefault("::".join(user[:depth]), set()).add("::".join(used[:depth]))
    assert needs
    TopologicalSorter(needs).prepare()


def test_a_crate_uses_only_those_below_it():
    found = {}
    for manifest in TOOL.glob("crates/*/Cargo.toml"):
        names = tomllib.loads(manifest.read_text())["dependencies"]
        found[manifest.parent.name] = {name for name in BELOW if f"zerosim-{name}" in names}
    assert found == BELOW


@pytest.mark.parametrize("crate", [".", *(f"crates/{name}" for name in BELOW)])
def test_no_modules_import_each_other(crate):
    check_order(TOOL / crate / "src")


def test_a_cycle_is_found(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/inner.rs").write_text("use crate::{b, c};")
    (tmp_path / "b.rs").write_text("fn f() { crate::a::g() }")
    with pytest.raises(CycleError):
        check_order(tmp_path)
