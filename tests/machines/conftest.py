import re
import shutil

import pytest


@pytest.fixture(scope="session")
def quick_lib(lib, tmp_path_factory):
    """For $ZEROSIM_LIB. The default kernel is the platform's, which boots ten times faster."""
    quick = tmp_path_factory.mktemp("quick") / "lib"
    shutil.copytree(lib / "guest", quick / "guest", symlinks=True)
    shutil.copy(lib / "platform/bzImage", quick / "guest/boot/vmlinuz")
    shutil.rmtree(quick / "guest/lib/modules")
    for part in ["platform", "qemu"]:
        (quick / part).symlink_to(lib / part)
    return quick


@pytest.fixture(scope="session")
def passed():
    """Checks that a report of `0sim selftest` has passed, and gives each check's line by name."""

    def passed(report):
        print(report)
        checks = dict(re.findall(r"^ok +(\w+) +(.*)", report, re.MULTILINE))
        assert {"exits", "kernel", "memory", "tsc", "clock", "control", "vcpus"} <= set(checks)
        assert re.search("^passed$", report, re.MULTILINE)
        return checks

    return passed
