"""`make install` gives a command that needs neither the checkout nor root."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from framework.checkout import ROOT
from framework.zerosim import PATIENCE, SMALL

# Covers the checkout and the cache in a mount namespace of its own, and goes on as nobody.
ISOLATE = """
mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 &&
exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
"""


def can_isolate():
    return subprocess.run(["unshare", "--mount", "true"], check=False).returncode == 0


def test_an_installed_copy_runs_a_target_without_the_checkout_or_root():
    if os.geteuid() != 0 or not can_isolate():
        pytest.skip("hiding the checkout and changing user need root")
    cache = os.environ.get("ZEROSIM_CACHE", Path.home() / ".cache/0sim")

    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="0sim install ") as name:
        home = Path(name)
        home.chmod(0o777)
        make = ["make", "--silent", "--assume-old=all", "-C", ROOT, f"PREFIX={home}/prefix"]
        subprocess.run([*make, "install"], check=True)

        script = 'ls -A "$1"; echo mine >"$ZEROSIM_OUT/note"'
        done = subprocess.run(
            [
                *("unshare", "--mount", "sh", "-c", ISOLATE, "sh", ROOT, cache),
                *(home / "prefix/bin/0sim", "run", *SMALL, "--", "sh", "-c", script, "sh", ROOT),
            ],
            cwd=home,
            env={"PATH": "/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        assert (done.returncode, done.stdout) == (0, b""), done.stderr
        (note,) = home.glob("0sim-results/*/note")
        assert (note.read_text(), note.stat().st_uid) == ("mine\n", 65534)

        subprocess.run([*make, "uninstall"], check=True)
        assert [path for path in (home / "prefix").rglob("*") if path.is_file()] == []
