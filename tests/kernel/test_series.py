"""The series fits every Linux 6.12 that Debian has, since nixpkgs' lies somewhere among them."""

import re
import subprocess

import pytest

from framework.checkout import ROOT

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

    series = output(ROOT / "pkgs/kernel-0sim/series.sh")
    hooked = sorted(set(re.findall(r"^--- a/(\S+)", series.decode(), re.MULTILINE)))
    output("apt-get", *apt, "download", f"{PACKAGE}={version}", cwd=tmp_path)
    output("dpkg-deb", "--extract", next(tmp_path.glob("*.deb")), tmp_path)
    tarball = tmp_path / f"usr/src/{PACKAGE}.tar.xz"
    members = [f"{PACKAGE}/{path}" for path in hooked]
    output("tar", "-xf", tarball, "--strip-components=1", *members, cwd=tmp_path)

    output("patch", "-p1", "--fuzz=0", "--forward", input=series, cwd=tmp_path)
    sources = ROOT / "pkgs/kernel-0sim/src"
    for source in filter(lambda path: path.is_file(), sources.rglob("*")):
        assert (tmp_path / source.relative_to(sources)).read_bytes() == source.read_bytes()
