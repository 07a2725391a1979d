"""Places in the checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


def lib_with(folder, lib, kernel, initrd=None):
    """A value for $ZEROSIM_LIB, in `folder`: like `lib`, with another kernel for the platform."""
    other = folder / "lib"
    (other / "platform").mkdir(parents=True)
    for part in ["guest", "platform/root.squashfs"]:
        (other / part).symlink_to(lib / part)
    (other / "platform/bzImage").symlink_to(kernel)
    if initrd:
        (other / "platform/initrd").symlink_to(initrd)
    return other
