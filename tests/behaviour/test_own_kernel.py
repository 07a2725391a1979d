"""--kernel, with kernels that work, half work, and do not."""

import gzip
import os
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.zerosim import ALONE, SMALL

BUILT_IN = "X86 BLK_DEV_INITRD DEVTMPFS TMPFS PROC_FS SYSFS BINFMT_ELF SERIAL_8250_CONSOLE"
DEFCONFIG = dict.fromkeys([*BUILT_IN.split(), "VIRTIO_PCI", "VIRTIO_CONSOLE"], "y")
COMPRESSORS = {"gz": "gzip", "xz": "xz", "zst": "zstd"}


@pytest.fixture(autouse=True)
def cache(zerosim, tmp_path):
    zerosim.env.pop("CACHE_DIRECTORY", None)
    zerosim.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return tmp_path / "cache/0sim/target-kernels"


@pytest.fixture
def stock_modules(lib):
    (folder,) = (lib / "guest/lib/modules").iterdir()
    return folder


@pytest.fixture
def tree(lib, stock_modules, tmp_path):
    """The stock kernel, as its build would have left it."""
    tree = tmp_path / "linux"
    for folder in ["arch/x86/boot", "fs"]:
        (tree / folder).mkdir(parents=True)
    shutil.copyfile(lib / "guest/boot/vmlinuz", tree / "arch/x86/boot/bzImage")
    for name in ["modules.builtin", "modules.builtin.modinfo"]:
        shutil.copyfile(stock_modules / name, tree / name)
    modules = sorted(stock_modules.rglob("*.ko"))
    for module in modules:
        shutil.copyfile(module, tree / "fs" / module.name)
    (tree / "modules.order").write_text("".join(f"fs/{module.stem}.o\n" for module in modules))
    return tree


def pack(root, name="linux-image-test", **fields):
    """Make a Debian package of a folder. Its file's name says nothing."""
    (root / "DEBIAN").mkdir(parents=True, exist_ok=True)
    (root / "DEBIAN").chmod(0o755)
    fields = {"Package": name, "Version": "1", "Architecture": "amd64", **fields}
    (root / "DEBIAN/control").write_text("".join(f"{k}: {v}\n" for k, v in fields.items()))
    package = root.with_suffix(".bin")
    subprocess.run(["dpkg-deb", "-Znone", "-b", root, package], check=True, capture_output=True)
    return package


def stock_package(lib, root, place="usr/lib"):
    """As Debian packs a kernel: with compressed modules, and no index."""
    image = stock_kernel_without("nothing", lib, root)
    (modules,) = root.glob("lib/modules/*")
    image.rename(image.with_name(f"vmlinuz-{modules.name}"))
    (modules / "modules.dep").unlink()
    (modules / "build").symlink_to("/usr/src/linux")
    (root / place).parent.mkdir(exist_ok=True)
    (root / "lib").rename(root / place)
    return pack(root)


def plan(zerosim, kernel, *options):
    return zerosim.output("run", *SMALL, "--dry-run", "--kernel", kernel, *options)


def refusal(zerosim, kernel, *options):
    return zerosim.refusal("run", *SMALL, "--dry-run", "--kernel", kernel, *options)


def config(**options):
    """That of `make defconfig`, as far as a target cares, with some more options."""
    return "".join(f"CONFIG_{name}={value}\n" for name, value in (DEFCONFIG | options).items())


def write_image(path, release, payload=b""):
    """A bzImage that cannot boot, with just a header and a compressed payload."""
    setup, packed = bytearray(1024), gzip.compress(payload)
    setup[0x1F1], setup[0x20F], setup[0x236] = 1, 1, 1
    struct.pack_into("4sH", setup, 0x202, b"HdrS", 0x20F)
    struct.pack_into("II", setup, 0x248, 0, len(packed))
    struct.pack_into("64s", setup, 0x300, release.encode())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(setup + packed)
    return path


def embedded(text):
    return b"IKCFG_ST" + gzip.compress(text.encode()) + b"IKCFG_ED"


def contents(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def staged(cache):
    return set(cache.glob("*/lib/modules/*"))


def change_release(file, release):
    """To one as long, which nothing has installed."""
    file.write_bytes(file.read_bytes().replace(release.encode(), b"9" + release[1:].encode()))


def stock_kernel_without(module, lib, folder, suffix="xz"):
    """An installed kernel as a distribution lays it out and compresses it, but for one module."""
    shutil.copytree(lib / "guest/boot", folder / "boot")
    (stock,) = (lib / "guest/lib/modules").iterdir()
    modules = folder / "lib/modules" / stock.name
    modules.mkdir(parents=True)
    for name in ["modules.order", "modules.builtin", "modules.builtin.modinfo"]:
        shutil.copyfile(stock / name, modules / name)
    index = ""
    for line in (stock / "modules.dep").read_text().splitlines(keepends=True):
        path = line.split(":")[0]
        if path.endswith(".ko") and not f"/{path}".endswith(f"/{module}.ko"):
            command = [COMPRESSORS[suffix], "-1c", *["--check=crc32"] * (suffix == "xz")]
            packed = subprocess.check_output([*command, stock / path])
            (modules / path).parent.mkdir(parents=True, exist_ok=True)
            (modules / f"{path}.{suffix}").write_bytes(packed)
            index += line.replace(".ko", f".ko.{suffix}")
    (modules / "modules.dep").write_text(index)
    return folder / "boot/vmlinuz"


def test_a_kernel_tree_boots_with_its_arguments_on_two_vcpus(zerosim, platform_kernel):
    (zerosim.cwd / "arch/x86/boot").mkdir(parents=True)
    shutil.copy(platform_kernel, zerosim.cwd / "arch/x86/boot/bzImage")
    options = ["--kernel", ".", "--append", 'zerosim.test="a, b"', "-c", "2"]
    run = zerosim.run(*SMALL, *options, "--", "sh", "-c", "uname -r; nproc; cat /proc/cmdline").ok()
    release, cpus, cmdline = run.stdout.decode().splitlines()
    assert release.endswith("-0sim")
    assert cpus == "2"
    assert cmdline.endswith('zerosim.test="a, b"')


def test_without_overlayfs_files_are_read_only(zerosim, lib, tmp_path):
    kernel = stock_kernel_without("overlay", lib, tmp_path)
    (release,) = (tmp_path / "lib/modules").iterdir()
    subprocess.run(["/sbin/depmod", "-b", tmp_path, release.name], check=True, capture_output=True)
    (zerosim.cwd / "mine").write_text("kept\n")
    script = "cat mine; echo x >mine || echo refused; echo scratch >/tmp/new; cat /tmp/new"
    script += "; modprobe ext4; grep -c ext4 /proc/filesystems; getent hosts target | wc -l"
    run = zerosim.run(*ALONE, "-m", "512M", "--kernel", kernel, "sh", "-c", script).ok()
    assert run.stdout == b"kept\nrefused\nscratch\n1\n1\n"
    assert "CONFIG_OVERLAY_FS" in run.stderr


def test_each_option_that_a_kernel_lacks_is_named_before_it_boots(zerosim, tmp_path):
    image = write_image(tmp_path / "bzImage", "1.0", embedded(config()))
    said = refusal(zerosim, image)
    assert "lacks CONFIG_FUSE_FS; run `scripts/config -e FUSE_FS -e OVERLAY_FS`" in said

    write_image(image, "1.0", embedded(config(FUSE_FS="y")))
    plan(zerosim, image)
    said = refusal(zerosim, image, "--scratch-disk", "64M", "--network")
    assert "lacks CONFIG_VIRTIO_BLK, CONFIG_INET, CONFIG_VIRTIO_NET;" in said


@pytest.mark.parametrize(
    ("image", "file"),
    [
        ("arch/x86/boot/bzImage", ".config"),
        ("boot/vmlinuz-1.0", "boot/config-1.0"),
        ("usr/lib/modules/1.0/vmlinuz", "usr/lib/modules/1.0/config"),
    ],
)
def test_a_configuration_file_counts_unless_the_image_knows_better(zerosim, tmp_path, image, file):
    root = tmp_path / "root"
    write_image(root / image, "1.0")
    plan(zerosim, root)
    (root / file).write_text(config())
    write_image(root / image, "1.0")
    assert "lacks CONFIG_FUSE_FS;" in refusal(zerosim, root)
    write_image(root / image, "1.0", embedded(config(FUSE_FS="y")))
    plan(zerosim, root)


def test_a_bare_image_is_judged_by_its_symbols(zerosim, lib, stock_modules, platform_kernel):
    plan(zerosim, platform_kernel, "--scratch-disk", "64M", "--network")
    image = shutil.copyfile(lib / "guest/boot/vmlinuz", zerosim.cwd / "bzImage")
    change_release(image, stock_modules.name)
    plan(zerosim, image)
    said = refusal(zerosim, image, "--scratch-disk", "64M")
    assert "does not have CONFIG_VIRTIO_BLK built in, and its modules cannot be found" in said


def test_a_driver_that_is_not_among_the_modules_is_named(zerosim, lib, tmp_path):
    kernel = stock_kernel_without("virtio_blk", lib, tmp_path)
    said = refusal(zerosim, kernel, "--scratch-disk", "64M")
    assert "CONFIG_VIRTIO_BLK neither built in nor among its modules" in said


def test_our_own_kernels_need_no_cache(zerosim, platform_kernel, cache):
    zerosim.output("run", *SMALL, "--dry-run", "--scratch-disk", "64M", "--network")
    assert not cache.exists()
    for name in ["HOME", "XDG_CACHE_HOME"]:
        zerosim.env.pop(name, None)
    zerosim.output("run", *SMALL, "--dry-run")
    plan(zerosim, platform_kernel)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_an_unpacked_package_is_indexed_and_uncompressed_in_the_cache(
    zerosim, lib, stock_modules, cache, tmp_path, suffix
):
    root = tmp_path / "root"
    stock_kernel_without("nothing", lib, root, suffix)
    (root / "lib/modules" / stock_modules.name / "modules.dep").unlink()
    before = contents(root)
    for _ in range(2):
        plan(zerosim, root, "--scratch-disk", "64M")
    assert contents(root) == before
    assert len(staged(cache)) == 1
    (plain,), (original,) = (place.rglob("virtio_blk.ko") for place in [cache, stock_modules])
    assert plain.read_bytes() == original.read_bytes()


def test_a_damaged_module_is_named(zerosim, lib, tmp_path):
    kernel = stock_kernel_without("nothing", lib, tmp_path)
    (module,) = tmp_path.rglob("overlay.ko.xz")
    module.write_bytes(module.read_bytes()[:1000])
    assert f"cannot unpack its module {module}: " in refusal(zerosim, kernel)


def test_a_root_with_several_kernels_lists_them(zerosim, tmp_path):
    first = write_image(tmp_path / "root/usr/lib/modules/1.0/vmlinuz", "1.0")
    second = write_image(tmp_path / "root/boot/vmlinuz-2.0", "2.0")
    assert f"so name one of {first}, {second}\n" in refusal(zerosim, tmp_path / "root")
    assert str(first) in plan(zerosim, first.parent)


def test_a_damaged_image_does_not_hang_the_run(zerosim, lib, tmp_path):
    image = bytearray((lib / "guest/boot/vmlinuz").read_bytes())
    image[1 << 20 : 2 << 20] = bytes(1 << 20)
    (tmp_path / "damaged").write_bytes(image)
    run = zerosim.run(*SMALL, "--kernel", tmp_path / "damaged", "true").ended("panic", 123)
    assert "the target halted" in run.stderr
    assert "corrupt" in run.console


@pytest.mark.parametrize("path", [".", "arch/x86/boot/bzImage"])
def test_a_trees_modules_are_staged_as_links_until_it_is_rebuilt(zerosim, tree, cache, path):
    # As for most users, depmod is not on it.
    zerosim.env["PATH"] = "/nonexistent"
    for _ in range(2):
        plan(zerosim, tree / path)
    (first,) = staged(cache)
    assert (first / "kernel/fs/ext4.ko").readlink() == tree / "fs/ext4.ko"
    assert "kernel/fs/ext4.ko: kernel/fs/" in (first / "modules.dep").read_text()

    os.utime(tree / "fs/ext4.ko")
    plan(zerosim, tree / path)
    assert len(staged(cache)) == 2


def test_a_tree_without_modules_needs_no_cache(zerosim, tree):
    (tree / "modules.order").unlink()
    zerosim.env["CACHE_DIRECTORY"] = str(tree / "modules.builtin/cache")
    plan(zerosim, tree)


def test_a_stale_or_unbuilt_module_that_is_not_needed_is_skipped(
    zerosim, tree, cache, stock_modules
):
    change_release(shutil.copyfile(tree / "fs/overlay.ko", tree / "fs/old.ko"), stock_modules.name)
    with (tree / "modules.order").open("a") as order:
        order.write("fs/old.o\nfs/unbuilt.o\n")
    plan(zerosim, tree)
    (folder,) = staged(cache)
    names = {link.name for link in folder.glob("kernel/fs/*")}
    assert names == {module.name for module in stock_modules.rglob("*.ko")}


def test_a_tree_without_a_needed_module_is_told_to_make_it(zerosim, tree, stock_modules):
    change_release(tree / "arch/x86/boot/bzImage", stock_modules.name)
    assert f"was built for {stock_modules.name}, not for 9" in refusal(zerosim, tree)
    (tree / "modules.order").unlink()
    (tree / ".config").write_text("CONFIG_FUSE_FS=m\n")
    assert "fuse is not built; run `make modules`" in refusal(zerosim, tree)


def test_the_cache_is_systemds_if_it_gives_one(zerosim, tree, tmp_path):
    zerosim.env["CACHE_DIRECTORY"] = str(tmp_path / "unit")
    plan(zerosim, tree)
    assert staged(tmp_path / "unit")
    zerosim.env["CACHE_DIRECTORY"] = str(tree / "modules.order/cache")
    assert f"cannot stage it in {tree}/modules.order/cache" in refusal(zerosim, tree)


@pytest.mark.parametrize("place", ["lib", "usr/lib"])
def test_a_package_is_unpacked_once_until_it_is_replaced(zerosim, lib, cache, tmp_path, place):
    package = stock_package(lib, tmp_path / "package", place)
    with ThreadPoolExecutor() as pool:
        plans = list(pool.map(lambda _: plan(zerosim, package), range(3)))
    (folder,) = staged(cache)
    assert all(f"{folder.parents[2]}/boot/vmlinuz" in text for text in plans)
    assert "ext4.ko.xz: " in (folder / "modules.dep").read_text()
    assert not [path for path in cache.rglob("*") if path.is_symlink()]

    plan(zerosim, pack(tmp_path / "package", Version="2"))
    assert len(staged(cache)) == 2


def test_each_wrong_package_has_its_own_message(zerosim, cache, tmp_path):
    root = tmp_path / "package"
    for name, fields, message in [
        ("linux-image-amd64", {"Depends": "linux-image-6 (= 1)"}, "own; use linux-image-6\n"),
        ("linux-image-6-dbg", {}, "only debug symbols"),
        ("linux-headers-6", {"Depends": "linux-image-6"}, "only headers"),
        ("linux-image-6", {"Architecture": "arm64"}, "is for arm64"),
        ("hello", {}, "has 0 kernels"),
    ]:
        assert message in refusal(zerosim, pack(root, name, **fields))

    (root / "boot").mkdir()
    (root / "boot/vmlinuz-6").write_text("text")
    package = pack(root)
    assert "the kernel in this package: this is not a bzImage" in refusal(zerosim, package)
    zerosim.env["PATH"] = "/nonexistent"
    assert "needs dpkg-deb" in refusal(zerosim, package)
    package.write_bytes(package.read_bytes()[:-100])
    assert "package is cut short" in refusal(zerosim, package)
    assert not [path for path in cache.iterdir() if path.is_dir()]


def boots_and_loads_ext4(zerosim, kernel):
    script = "PATH=$PATH:/usr/sbin:/sbin; modprobe ext4; grep ext4 /proc/modules; modinfo -n ext4"
    run = zerosim.run(*SMALL, "--kernel", kernel, "--append", "quiet", "sh", "-ec", script).ok()
    assert run.stdout.startswith(b"ext4 ")
    return run.stdout.decode().splitlines()[-1]


@pytest.mark.soak
def test_a_tree_boots_with_its_modules(zerosim, tree):
    assert boots_and_loads_ext4(zerosim, tree).endswith("/kernel/fs/ext4.ko")


@pytest.mark.soak
def test_a_package_boots_with_its_modules(zerosim, lib, tmp_path):
    package = stock_package(lib, tmp_path / "package")
    assert boots_and_loads_ext4(zerosim, package).endswith("/ext4.ko.xz")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--cpus 513", "CONFIG_NR_CPUS. The largest number that fits is 512"),
        ("--nodes 2", "needs CONFIG_NUMA"),
    ],
)
def test_a_machine_that_the_kernel_would_use_only_a_part_of_is_refused(zerosim, args, message):
    assert message in zerosim.refusal("run", *zerosim.quick, *args.split(), "--dry-run")


def test_the_result_has_the_configuration_that_is_built_into_the_kernel(zerosim):
    run = zerosim.run(*zerosim.quickest, "true").ok()
    assert "\nCONFIG_ZBIT=y\n" in (run.out / "kernel.config").read_text()
