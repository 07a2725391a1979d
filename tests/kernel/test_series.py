"""The series builds after each patch, and fits every Linux 6.12 that Debian has.

nixpkgs' version of Linux 6.12 lies somewhere among Debian's.
"""

import os
import re
import shutil
import subprocess

import pytest

from framework.checkout import ROOT

SERIES = ROOT / "pkgs/kernel-0sim"
# One is no object of its own, and the other needs a device's private memory.
NOT_CONFIGURED = {"arch/x86/kvm/kvm-asm-offsets.c", "mm/migrate_device.c"}
PACKAGE = "linux-source-6.12"
SUITES = {
    "Debian": ["bookworm-backports", "trixie", "trixie-updates"],
    "Debian-Security": ["bookworm-security", "trixie-security"],
}

pytestmark = pytest.mark.soak


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


@pytest.fixture(scope="module")
def apt(tmp_path_factory):
    """Options for an apt of our own, which knows those suites on this machine's mirrors."""
    folder = tmp_path_factory.mktemp("apt")
    targets = output("apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)", text=True)
    mirrors = dict(line.rsplit(" ", 1) for line in targets.splitlines())
    keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    lines = [
        f"deb {keyring} {mirrors[label]} {suite} main\n"
        for label, suites in SUITES.items()
        for suite in suites
    ]
    (folder / "sources.list").write_text("".join(lines))
    (folder / "lists/partial").mkdir(parents=True)
    options = [
        f"-oDir::Etc::SourceList={folder}/sources.list",
        "-oDir::Etc::SourceParts=/dev/null",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
    ]
    output("apt-get", *options, "update", "--error-on=any")
    return options


@pytest.mark.parametrize("pick", [min, max], ids=["oldest", "newest"])
def test_the_series_applies_without_fuzz(apt, pick, tmp_path):
    table = output("apt-cache", *apt, "madison", PACKAGE, text=True)
    versions = {int(found[2]): found[1] for found in re.finditer(r"\| +(6\.12\.(\d+)\S*)", table)}
    assert len(versions) > 1, table
    version = versions[pick(versions)]
    print(PACKAGE, version)

    series = output(SERIES / "series.sh", "--emulator")
    hooked = sorted(set(re.findall(r"^--- a/(\S+)", series.decode(), re.MULTILINE)))
    output("apt-get", *apt, "download", f"{PACKAGE}={version}", cwd=tmp_path)
    output("dpkg-deb", "--extract", next(tmp_path.glob("*.deb")), tmp_path)
    tarball = tmp_path / f"usr/src/{PACKAGE}.tar.xz"
    members = [f"{PACKAGE}/{path}" for path in hooked]
    output("tar", "-xf", tarball, "--strip-components=1", *members, cwd=tmp_path)

    output("patch", "-p1", "--fuzz=0", "--forward", input=series, cwd=tmp_path)
    sources = SERIES / "src"
    for source in filter(lambda path: path.is_file(), sources.rglob("*")):
        assert (tmp_path / source.relative_to(sources)).read_bytes() == source.read_bytes()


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
