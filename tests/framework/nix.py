"""Runs Nix with no network, no daemon and a store of its own."""

import functools
import json
import os
import shutil
import subprocess
import sys

import pytest

from framework.checkout import ROOT
from framework.zerosim import PATIENCE

NIXPKGS = (given := os.environ.get("ZEROSIM_TEST_NIXPKGS")) and os.path.abspath(given)
needs_lib = pytest.mark.skipif(
    not NIXPKGS, reason="this needs nixpkgs' lib: set ZEROSIM_TEST_NIXPKGS to it, or to nixpkgs"
)
SETTINGS = """
experimental-features = nix-command flakes
substituters =
flake-registry =
build-users-group =
download-attempts = 1
"""


def tool(name):
    """A program that `make test-deps` puts beside pytest, or `nix develop` on PATH."""
    path = shutil.which(name, path=f"{sys.prefix}/bin:{os.environ['PATH']}")
    if not path:
        pytest.fail(f"{name} is missing: run make test-deps", pytrace=False)
    return path


@functools.cache
def without_network():
    """The prefix of a command that has no network. `--offline` still lets Nix fetch inputs."""
    for prefix in (["unshare", "--net"], ["unshare", "--map-root-user", "--net"]):
        probe = subprocess.run([*prefix, "true"], capture_output=True, text=True, check=False)
        if probe.returncode == 0:
            return prefix
    pytest.skip(f"cannot keep Nix off the network: {probe.stderr.strip()}")


def source_files():
    """The checkout's files, relative to it: also the new ones, which a git flake would not see."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted(name for name in names if name and os.path.lexists(ROOT / name))


def copy_checkout(destination):
    """Copy the checkout without its builds, to be read or changed as a flake."""
    for name in source_files():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, destination / name, follow_symlinks=False)
    return destination


class Nix:
    """Keeps its store, state and caches in the folder `home`, and reads no one's settings."""

    def __init__(self, home):
        self.home = home
        self.prefix = without_network()
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "NIX_CONF_DIR": str(home / "etc"),
            "NIX_CONFIG": SETTINGS,
            # Paths are still named /nix/store/..., but lie under this root.
            "NIX_REMOTE": str(home / "root"),
            "NIX_STATE_DIR": str(home / "state"),
            "NIX_LOG_DIR": str(home / "log"),
        }

    def run(self, *args, program="nix", check=True):
        """The finished process. With `check`, it must have succeeded."""
        command = [*self.prefix, tool(program), *map(str, args)]
        result = subprocess.run(
            command,
            cwd=self.home,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if check:
            assert result.returncode == 0, f"{command} failed:\n{result.stderr[-4000:]}"
        return result

    def try_eval(self, flake, output, *args, nixpkgs=None, check=False):
        """Run `nix eval` on an output of the flake in a folder, with a folder for its nixpkgs."""
        if nixpkgs:
            args += ("--override-input", "nixpkgs", f"path:{nixpkgs}")
        installable = f"path:{flake}#{output}"
        return self.run("eval", "--json", "--no-write-lock-file", installable, *args, check=check)

    def eval(self, flake, output, *args, nixpkgs=None):
        """The value of a flake's output. `args` may be, say, `--apply` and a function."""
        return json.loads(self.try_eval(flake, output, *args, nixpkgs=nixpkgs, check=True).stdout)
