"""What Nix can tell of the flake without nixpkgs."""

import json
import re
import shutil

import pytest

from framework.checkout import ROOT
from framework.nix import Nix, source_files

NIX_FILES = [name for name in source_files() if name.endswith(".nix")]
# Under one of these any name might be defined, so the parser reports none as undefined.
BLANKET_WITH = re.compile(r"\bwith \(*(?:lib|pkgs)\)*;")


@pytest.fixture
def nix(tmp_path_factory):
    return Nix(tmp_path_factory.mktemp("nix"))


@pytest.fixture
def flake(tmp_path):
    """A copy of all that decides whether the lock is current."""
    for name in ("flake.nix", "flake.lock"):
        shutil.copyfile(ROOT / name, tmp_path / name)
    return tmp_path


def parse(nix, path, check=True):
    """Its output is the expression on one line, without comments."""
    return nix.run("--parse", path, program="nix-instantiate", check=check)


def read_lock(nix, flake, check=True):
    return nix.run("flake", "metadata", "--no-update-lock-file", f"path:{flake}", check=check)


def test_nix_is_2_26_or_later(nix):
    version = re.search(r"(\d+)\.(\d+)", nix.run("--version").stdout)
    assert tuple(map(int, version.groups())) >= (2, 26)


def test_the_nix_files_are_found():
    assert "flake.nix" in NIX_FILES


@pytest.mark.parametrize("name", NIX_FILES)
def test_file_parses_with_every_name_in_sight(nix, name):
    assert not BLANKET_WITH.findall(parse(nix, ROOT / name).stdout)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{ a = 1 }", "syntax error"),
        ("{ lib }: lob.id", "undefined variable 'lob'"),
        ("{ a = 1; a = 2; }", "attribute 'a' already defined"),
    ],
)
def test_a_broken_file_does_not_parse(nix, tmp_path, text, error):
    (tmp_path / "broken.nix").write_text(text)
    result = parse(nix, tmp_path / "broken.nix", check=False)
    assert result.returncode != 0
    assert error in result.stderr


@pytest.mark.parametrize(
    ("body", "is_found"),
    [
        ("with lib; misspelt", True),
        ("{ a = with\n  (pkgs) ; [ misspelt ]; }", True),
        ("lib.id # not with lib;", False),
    ],
)
def test_a_blanket_with_is_found(nix, tmp_path, body, is_found):
    (tmp_path / "with.nix").write_text("{ lib, pkgs }: " + body)
    assert bool(BLANKET_WITH.search(parse(nix, tmp_path / "with.nix").stdout)) == is_found


def test_the_lock_matches_the_flake(nix, flake):
    locked = json.loads((flake / "flake.lock").read_text())["nodes"]["nixpkgs"]["locked"]
    assert locked["rev"] in read_lock(nix, flake).stdout


@pytest.mark.parametrize(
    ("node", "part", "key", "value", "error"),
    [
        ("root", "inputs", "dropped", ["nixpkgs"], "requires lock file changes"),
        # Nix sets out to lock the flake's own branch afresh.
        ("nixpkgs", "original", "ref", "another-branch", "while updating the flake input"),
    ],
)
def test_a_stale_lock_is_refused(nix, flake, node, part, key, value, error):
    lock = json.loads((flake / "flake.lock").read_text())
    lock["nodes"][node][part][key] = value
    (flake / "flake.lock").write_text(json.dumps(lock))
    result = read_lock(nix, flake, check=False)
    assert result.returncode != 0
    assert error in result.stderr
