"""--kernel, with kernels that work, half work, and do not."""

import lzma
import shutil

from framework.zerosim import SMALL


def stock_kernel_without(module, lib, folder):
    """An installed kernel as a distribution lays it out and compresses it, but for one module."""
    for part in ["boot", "lib/modules"]:
        shutil.copytree(lib / "guest" / part, folder / part)
    (index,) = folder.glob("lib/modules/*/modules.dep")
    for plain in index.parent.glob("*.ko"):
        packed = lzma.compress(plain.read_bytes(), check=lzma.CHECK_CRC32, preset=1)
        plain.with_suffix(".ko.xz").write_bytes(packed)
        plain.unlink()
    lines = index.read_text().replace(".ko", ".ko.xz").splitlines(keepends=True)
    index.write_text("".join(line for line in lines if not line.startswith(f"{module}.ko")))
    return folder / "boot/vmlinuz"


def test_a_kernel_tree_boots_with_its_arguments_on_two_vcpus(zerosim, platform_kernel):
    (zerosim.cwd / "arch/x86/boot").mkdir(parents=True)
    shutil.copy(platform_kernel, zerosim.cwd / "arch/x86/boot/bzImage")
    options = ["--kernel", ".", "--append", 'zerosim.test="a, b"', "-c", "2", "--clock", "host"]
    run = zerosim.run(*SMALL, *options, "--", "sh", "-c", "uname -r; nproc; cat /proc/cmdline").ok()
    release, cpus, cmdline = run.stdout.decode().splitlines()
    assert release.endswith("-0sim")
    assert cpus == "2"
    assert cmdline.endswith('zerosim.test="a, b"')


def test_without_overlayfs_files_are_read_only(zerosim, lib, tmp_path):
    kernel = stock_kernel_without("overlay", lib, tmp_path)
    (zerosim.cwd / "mine").write_text("kept\n")
    script = "cat mine; echo x >mine || echo refused; echo scratch >/tmp/new; cat /tmp/new"
    run = zerosim.run(*SMALL, "--kernel", kernel, "--append", "quiet", "sh", "-c", script).ok()
    assert run.stdout == b"kept\nrefused\nscratch\n"
    assert "CONFIG_OVERLAY_FS" in run.stderr


def test_without_9p_the_missing_option_is_named(zerosim, lib, tmp_path):
    kernel = stock_kernel_without("9p", lib, tmp_path)
    run = zerosim.run(*SMALL, "--kernel", kernel, "--append", "quiet", "true")
    assert "CONFIG_9P_FS" in run.ended("simulator-error", 125).result["message"]


def test_a_damaged_image_does_not_hang_the_run(zerosim, lib, tmp_path):
    image = bytearray((lib / "guest/boot/vmlinuz").read_bytes())
    image[1 << 20 : 2 << 20] = bytes(1 << 20)
    (tmp_path / "damaged").write_bytes(image)
    run = zerosim.run(*SMALL, "--kernel", tmp_path / "damaged", "true").ended("panic", 123)
    assert "the target halted" in run.stderr
    assert "corrupt" in run.console
