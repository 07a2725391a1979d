"""The host engine on an Intel processor, as Bochs emulates it, with the kernel's mitigations on."""

import re

import pytest

from framework import bare, image
from framework.checkout import tuning_params

pytestmark = pytest.mark.machines

JOB = """
/usr/lib/systemd/systemd-sysctl 60-zerosim.conf
systemd-tmpfiles --create zerosim.conf
mkswap -q /dev/ram1 2097152
swapon /dev/ram1
echo "@ ept $(cat /sys/module/kvm_intel/parameters/ept)"
echo "@ apicv $(cat /sys/module/kvm_intel/parameters/enable_apicv)"
echo "@ la57 $(grep -cw la57 /proc/cpuinfo)"
# The kernel's command line sets this variable.
0sim $arguments || tail -n 30 0sim-results/*/*/console.log
"""


@pytest.fixture(scope="module")
def boot(platform_kernel, lib, quick_lib, tmp_path_factory):
    files = {"usr/lib/0sim/guest": quick_lib / "guest"}
    root = image.build(tmp_path_factory.mktemp("intel"), lib, JOB, files)

    def boot(arguments, params="", five_levels=False):
        """The console of a machine that runs 0sim, and the features that it had."""
        append = f'mitigations=auto root=/dev/ram0 init=/init arguments="{arguments}"'
        options = {"megs": 1536, "five_levels": five_levels, "timeout": 3600}
        append += f" {tuning_params()} {params}"
        console = bare.boot_bochs(platform_kernel, root, append=append, **options)
        assert "Call Trace" not in console, console
        return console, set(re.findall(r"^@ (\w+) [Y1]$", console, re.MULTILINE))

    return boot


@pytest.mark.parametrize(
    ("params", "features"),
    [("", {"ept"}), ("kvm_intel.ept=0 kvm.mmio_caching=0", set()), ("", {"ept", "la57"})],
    ids=["ept", "shadow-paging", "five-levels"],
)
def test_linux_keeps_its_memory_and_its_time(boot, passed, params, features):
    console, found = boot("selftest", params, five_levels="la57" in features)
    checks = passed(console)
    assert found == features
    assert checks["engine"].startswith("host")
    assert "spectre_v2: Mitigation" in console
    assert int(re.search(r"a credit of (\d+)", checks["tsc"])[1]) > 0


def test_a_target_does_without_apicv_on_a_machine_that_has_it(boot):
    """The kernel would warn of a target that had it, and Bochs would crash that target."""
    arguments = "run -m 256M -c 2 --append quiet --workload verify:size=16M"
    console, found = boot(arguments, "kvm_intel.enable_apicv=1")
    assert "apicv" in found
    assert f"verified_bytes: {16 << 20}\n" in console


def test_a_target_is_profiled(boot):
    console, _ = boot("run -m 256M --append quiet --profile --workload touch:size=128M")
    assert re.search(r"0sim: +[\d.]+% +\S+ +clear_page_\w+ \(kernel\)", console), console
