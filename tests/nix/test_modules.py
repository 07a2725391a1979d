"""Runs the module tests of default.nix, and gives the settings that they evaluate to 0sim."""

import json
import os
import subprocess
import tomllib

import pytest

from framework.checkout import ROOT
from framework.nix import NIXPKGS, Nix, copy_checkout, needs_lib

APPLIANCE = ROOT / "tests/appliance"
NODES = tomllib.loads((APPLIANCE / "nodes.toml").read_text())

pytestmark = needs_lib


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    nix = Nix(tmp_path_factory.mktemp("nix"))
    flake = copy_checkout(tmp_path_factory.mktemp("flake"))
    return lambda output: nix.eval(flake, f"lib.{output}", nixpkgs=NIXPKGS)


@pytest.fixture(scope="module")
def settings(evaluate):
    return evaluate("moduleTests.settings")


@pytest.fixture(scope="module")
def hooks(evaluate):
    return evaluate("moduleTests.diskHooks")


def to_toml(value):
    """A value in TOML's inline form. Apart from tables, that is JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_toml(k)} = {to_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


@pytest.fixture
def check(program, tmp_path):
    def run(settings):
        file = tmp_path / "platform.toml"
        text = "".join(f"{key} = {to_toml(value)}\n" for key, value in settings.items())
        assert tomllib.loads(text) == settings
        file.write_text(text)
        return subprocess.run([program, "check", file], capture_output=True, text=True, check=False)

    return run


def test_the_module_tests_pass(evaluate):
    assert evaluate("moduleTests.count") > 0
    assert evaluate("moduleTests.failures") == []


def test_the_option_reference_is_current(evaluate):
    assert (ROOT / "docs/options.md").read_text() == evaluate("reference")


def test_0sim_accepts_the_settings_of_every_system(settings, check):
    expected = {"iso", "template", "example-targets", "test-boot", "extremes"}
    assert expected <= settings.keys()
    for name, value in settings.items():
        result = check(value)
        assert result.returncode == 0, f"{name}: {result.stderr}"


def test_0sim_refuses_the_settings_that_the_assertions_do(evaluate, check):
    refused = evaluate("moduleTests.refusedSettings")
    assert refused
    for name, value in refused.items():
        result = check(value)
        assert result.returncode == 2, name
        for target in value["targets"]:
            assert target in result.stderr, name


@pytest.mark.parametrize("node", NODES.values(), ids=NODES.keys())
def test_a_node_gets_its_settings_and_a_rebuild_replaces_them(settings, node):
    system = f"test-{node['tests'][0]}"
    files = {system: node["settings"]} | {f"{system}-{name}": name for name in node["rebuilds"]}
    for name, file in files.items():
        wanted = tomllib.loads((APPLIANCE / f"settings/{file}.toml").read_text())
        assert settings[name]["swap"] == {"wipe": False} | wanted.get("swap", {})
        assert settings[name]["targets"].keys() == wanted.get("targets", {}).keys()
        for target, options in wanted.get("targets", {}).items():
            assert settings[name]["targets"][target].items() >= options.items()


@pytest.mark.parametrize("partition", ["boot", "root"])
@pytest.mark.parametrize("is_blank", [True, False], ids=["blank", "in-use"])
def test_a_partition_is_wiped_only_on_a_blank_disk(hooks, tmp_path, partition, is_blank):
    """Files stand in for the disk and the partition, and a swap header for what either holds."""
    script = f"""
        truncate --size=1M disk partition
        mkswap --quiet partition
        {"" if is_blank else "mkswap --quiet disk"}
        device=disk; {hooks["disk"]}
        device=partition; {hooks[partition]}
    """
    env = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
    subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=env, check=True)
    assert (b"SWAPSPACE2" not in (tmp_path / "partition").read_bytes()) == is_blank
