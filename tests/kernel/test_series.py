"""The series builds after each patch, and fits every Linux 6.12 that Debian has.

nixpkgs' version of Linux 6.12 lies somewhere among Debian's.
"""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from framework.checkout import ROOT

SERIES = ROOT / "pkgs/kernel-0sim"
# One is no object of its own, and the other needs a device's private memory.
NOT_CONFIGURED = {"arch/x86/kvm/kvm-asm-offsets.c", "mm/migrate_device.c"}
PACKAGE = "linux-source-6.12"

pytestmark = pytest.mark.soak


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


@pytest.fixture(scope="module", params=[min, max], ids=["oldest", "newest"])
def tarball(request, debian_apt, tmp_path_factory):
    table = output("apt-cache", *debian_apt, "madison", PACKAGE, text=True)
    versions = {int(found[2]): found[1] for found in re.finditer(r"\| +(6\.12\.(\d+)\S*)", table)}
    assert len(versions) > 1, table
    version, folder = versions[request.param(versions)], tmp_path_factory.mktemp("source")
    print(PACKAGE, version)
    output("apt-get", *debian_apt, "download", f"{PACKAGE}={version}", cwd=folder)
    output("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)
    return folder / f"usr/src/{PACKAGE}.tar.xz"


def test_the_series_applies_without_fuzz(tarball, tmp_path):
    series = output(SERIES / "series.sh", "--emulator")
    hooked = sorted(set(re.findall(r"^--- a/(\S+)", series.decode(), re.MULTILINE)))
    members = [f"{PACKAGE}/{path}" for path in hooked]
    output("tar", "-xf", tarball, "--strip-components=1", *members, cwd=tmp_path)

    output("patch", "-p1", "--fuzz=0", "--forward", input=series, cwd=tmp_path)
    sources = SERIES / "src"
    for source in filter(lambda path: path.is_file(), sources.rglob("*")):
        assert (tmp_path / source.relative_to(sources)).read_bytes() == source.read_bytes()


def test_debian_testings_compiler_builds_it_with_no_warning_of_ours(tarball, tmp_path):
    build = "cc --version; /pkgs/kernel-0sim/build.sh /out/bzImage distribution"
    hooks = [
        'mkdir "$1/pkgs"',
        f"copy-in {shlex.quote(str(SERIES))} /pkgs",
        f"copy-in {shlex.quote(str(ROOT / 'scripts'))} /",
        f"copy-in {shlex.quote(str(tarball))} /usr/src",
        f'chroot "$1" env -i HOME=/tmp PATH=/usr/bin sh -c "{build}"',
        f"sync-out /out {shlex.quote(str(tmp_path))}",
    ]
    tools = "bc,bison,flex,gcc,kmod,libc6-dev,libelf-dev,lz4,make,patch,rsync,xz-utils"
    options = ["--variant=essential", f"--include={tools}", "--format=null"]
    # An old snapshot of the suite will do. Its signature is still checked.
    options += ['--aptopt=Acquire::Check-Valid-Until "false"']
    options += [f"--customize-hook={hook}" for hook in hooks]
    done = subprocess.run(["mmdebstrap", *options, "testing"], capture_output=True, text=True)
    said = done.stdout + done.stderr
    print(*re.findall(r"^cc \(.*|.*warning: .*", said, re.MULTILINE), sep="\n")
    assert done.returncode == 0, said[-4000:]
    # Linux's own code is older than this compiler too.
    ours = re.findall(r"^\+\+\+ b/(\S+)", output(SERIES / "series.sh", text=True), re.MULTILINE)
    assert [path for path in ours if re.search(rf"/tree/{re.escape(path)}:\d", said)] == []
    assert list(tmp_path.glob("lib/modules/*-0sim/kernel/arch/x86/kvm/kvm.ko"))


def symbols(objects, which):
    listing = output("nm", "--extern-only", f"--{which}-only", "-j", *objects, text=True)
    return set(listing.split())


def test_each_patch_compiles_and_needs_nothing_from_a_later_one(tmp_path):
    """A whole kernel for each patch would take hours, so this compiles the files that it touches.

    Those are the C files in its diff, and the objects that it adds to a makefile.
    """
    tarball = os.environ.get("LINUX_SOURCE", f"/usr/src/{PACKAGE}.tar.xz")
    output("tar", "-xf", tarball, "--strip-components=1", cwd=tmp_path)
    shutil.copytree(SERIES / "src", tmp_path, dirs_exist_ok=True)
    wanted = "".join((SERIES / f"config/{n}.config").read_text() for n in ["platform", "embedded"])
    (tmp_path / "wanted.config").write_text(re.sub("=m$", "=y", wanted, flags=re.MULTILINE))
    make = ["make", "-sC", tmp_path, f"-j{os.cpu_count()}", "KCFLAGS=-Werror"]

    defined, missing = set(), {}
    for patch in [*sorted(SERIES.glob("patches/*")), *sorted(SERIES.glob("emulator/*"))]:
        output("patch", "-p1", "--fuzz=0", "--input", patch, cwd=tmp_path)
        output(*make, "KCONFIG_ALLCONFIG=wanted.config", "allnoconfig")
        targets = targets_of(patch.read_text())
        print(patch.name, *targets)
        output(*make, "prepare")
        output(*make, *targets)
        objects = list(filter(is_kernel_object, tmp_path.rglob("*.o")))
        now = symbols(objects, "defined")
        # What Linux itself defines may be in a file that is first compiled for a later patch.
        ours = {name for name in now - defined if re.search("zbit|vtime|_extent", name)}
        assert not ours & set().union(*missing.values()), patch.name
        defined |= now
        missing[patch.name] = symbols(objects, "undefined") - defined
    assert {"zbit_evict", "kvm_vtime_create", "kvm_get_extent"} <= defined


def is_kernel_object(path):
    return not {"scripts", "tools"} & set(path.parts[-6:])


def targets_of(diff):
    targets = []
    for path, hunks in re.findall(r"^\+\+\+ b/(\S+)\n((?:[-+ @].*\n)*)", diff, re.MULTILINE):
        if path.endswith(".c") and path not in NOT_CONFIGURED:
            targets.append(path.removesuffix(".c") + ".o")
        elif path.endswith("/Makefile"):
            added = "\n".join(re.findall(r"^\+.*", hunks, re.MULTILINE))
            names = re.findall(r"[\w/]+\.o\b|\w+/$", added, re.MULTILINE)
            # An object that is linked from others has a list of them.
            names = [name for name in names if f"+{name.removesuffix('.o')}-y :=" not in added]
            targets += [path.removesuffix("Makefile") + name for name in names]
    return targets
