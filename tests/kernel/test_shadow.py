"""Shadow paging's reverse map takes memory for what a guest has mapped, and not for its size."""

import errno
import re
from pathlib import Path

import pytest

from framework import bare

HERE = Path(__file__).parent
EXTENTS = 48 * 32
KB_OF_AN_EXTENT = 5


def boot(kernel, folder, append, modules=()):
    """The program's exit status, and what it has reported."""
    bare.compile_static([HERE / "shadow.c"], folder / "shadow")
    files = [*modules, folder / "shadow"]
    (folder / "list").write_text("".join(f"{file.name}\n" for file in files))
    init = [HERE / "selftests/kvm_init.c"]
    initramfs = bare.build_init(init, folder, programs=[folder / "list", *files])
    console = bare.boot_qemu(kernel, initramfs, memory="512M", icount=True, append=append)
    print(console)
    reported = {name: int(n) for name, n in re.findall(r"^= (\w+) (-?\d+)$", console, re.M)}
    return int(re.search(r"^@ shadow (-?\d+)$", console, re.M)[1]), reported, console


@pytest.mark.parametrize("param", ["kvm_amd.npt=0", "kvm.tdp_mmu=0"])
def test_a_terabyte_costs_megabytes_and_unmapped_extents_are_freed(
    platform_kernel, tmp_path, param
):
    status, reported, console = boot(
        platform_kernel, tmp_path, f"{param} transparent_hugepage=never"
    )
    assert (status, reported["sum"]) == (0, 2 * EXTENTS)
    assert "Call Trace" not in console
    assert reported["slot_kb"] < 11 << 10
    assert reported["slab_kb"] < EXTENTS * KB_OF_AN_EXTENT / 4


@pytest.mark.soak
def test_the_unpatched_kernel_has_no_room_for_that_slot(unpatched_kernel, tmp_path):
    modules = bare.kvm_modules(unpatched_kernel)
    assert boot(unpatched_kernel, tmp_path, "kvm-amd=npt=0", modules)[0] == errno.ENOMEM
