"""Places in the checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
QEMU = BUILD / "lib/0sim/qemu/bin/qemu-system-x86_64"


def tuning_params():
    """What every platform has on its kernel's command line."""
    lines = (ROOT / "pkgs/zerosim/tuning/kernel-params").read_text().splitlines()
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
