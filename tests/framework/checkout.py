"""Places in the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
QEMU = Path(os.environ.get("ZEROSIM_TEST_QEMU") or BUILD / "lib/0sim/qemu/bin/qemu-system-x86_64")


def from_make(part):
    """A part of build/ that Nix does not make. Tests of another `0sim` are skipped without it."""
    if not (BUILD / part).exists():
        end = pytest.skip if os.environ.get("ZEROSIM_TEST_PROGRAM") else pytest.fail
        end(f"build/{part} is missing: only make builds it, on Debian")
    return BUILD / part


def tuning_params(file=ROOT / "pkgs/zerosim/tuning/kernel-params"):
    """What every platform has on its kernel's command line."""
    lines = file.read_text().splitlines()
    return " ".join(line for line in lines if not line.startswith("#"))


def lib_with(folder, lib, kernel, initrd=None):
    """A value for $ZEROSIM_LIB, in `folder`: like `lib`, with another kernel for the platform."""
    other = folder / "lib"
    (other / "platform").mkdir(parents=True)
    for part in ["guest", "qemu", "platform/root.squashfs"]:
        (other / part).symlink_to(lib / part)
    (other / "platform/bzImage").symlink_to(kernel)
    if initrd:
        (other / "platform/initrd").symlink_to(initrd)
    return other


def published(folder):
    """A folder of files that a paper has published, or else a skip."""
    top = os.environ.get("ZEROSIM_TEST_PUBLISHED")
    if not top:
        pytest.skip(f"set ZEROSIM_TEST_PUBLISHED to a folder that holds {folder}/")
    return Path(top).resolve() / folder
