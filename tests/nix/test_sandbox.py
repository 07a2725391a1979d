"""Our derivations' own build scripts, in Nix's sandbox, with Debian's programs for their inputs."""

import os
import re
import subprocess

import pytest

from framework.checkout import ROOT, from_make
from framework.nix import NIXPKGS, Nix, copy_checkout, needs_lib

pytestmark = [pytest.mark.soak, needs_lib]
LINUX = os.environ.get("LINUX_SOURCE", "/usr/src/linux-source-6.12.tar.xz")
MACHINE = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives"]


@pytest.fixture(scope="module")
def stock_kernel(debian_apt, tmp_path_factory):
    text, folder = (ROOT / "pkgs/guest/stock.nix").read_text(), tmp_path_factory.mktemp("stock")
    name = "linux-image-{}+deb13-amd64".format(re.search(r'version = "(.*)"', text)[1])
    if subprocess.run(["apt-get", *debian_apt, "download", name], cwd=folder).returncode:
        pytest.skip(f"Debian's mirrors no longer have {name}; move the pin in pkgs/guest/stock.nix")
    return next(folder.glob("*.deb"))


@pytest.fixture(scope="module")
def build(stock_kernel, tmp_path_factory):
    nix = Nix(tmp_path_factory.mktemp("nix"))
    file = copy_checkout(tmp_path_factory.mktemp("checkout")) / "tests/nix/sandbox.nix"
    inputs = {"build": from_make("bin").parent, "linux": LINUX, "stockKernel": stock_kernel}
    options = ["--sandbox", "--no-sandbox-fallback", "--no-link", "--print-out-paths", "--impure"]
    # The hook for remote builds runs Nix again, which the bundled one cannot do.
    options += ["--option", "build-hook", ""]
    # Only folders. Nix makes an empty file to mount a file on, and under /usr that is the real one.
    options += ["--sandbox-paths", " ".join([*MACHINE, str(inputs["build"])])]
    for name, value in (inputs | {"nixpkgs": NIXPKGS}).items():
        options += ["--argstr", name, value]

    def build(name):
        """Returns a function that follows a path in the package, whose links lead to the store."""
        top = nix.run("build", *options, "--file", file, name).stdout.strip()

        def follow(path):
            real = nix.home / "root" / top.lstrip("/")
            for part in path.split("/"):
                real /= part
                while real.is_symlink() and real.readlink().is_absolute():
                    real = nix.home / "root" / real.readlink().relative_to("/")
            return real

        return follow

    return build


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_the_package_has_what_make_installs(build, lib):
    package = build("zerosim")
    assert names(package("bin")) == {"0sim", "0sim-cbmm", "0sim-extmem"}
    for part in ["libexec", "extmem/bin", "extmem/lib", "nvmemul/lib"]:
        assert names(package(f"lib/0sim/guest/{part}")) == names(lib / "guest" / part)
    ours = {name for name in names(lib / "guest/bin") if name.startswith("0sim-")}
    assert ours <= names(package("lib/0sim/guest/bin"))
    assert package("share/man/man1/0sim-run.1").exists()
    for unit in package("lib/systemd/system").iterdir():
        assert re.search(r"^ExecStart=-?/nix/store/\S+/bin/0sim ", unit.read_text(), re.MULTILINE)


def test_the_platforms_root_has_the_command_and_all_that_it_links_to(build):
    image = build("zerosim")("lib/0sim/platform/root.squashfs")
    listing = subprocess.check_output(["rdsquashfs", "--describe", image], text=True)
    assert re.search(r"^file /?usr/bin/0sim ", listing, re.MULTILINE)
    linked = set(re.findall(r"^slink .* /(nix/store/[^/\n]+)", listing, re.MULTILINE))
    assert set() < linked <= set(re.findall(r"^dir /?(\S+)", listing, re.MULTILINE))


def test_the_check_of_the_embedded_platform_passes(build):
    assert build("embedded")(".").is_file()
