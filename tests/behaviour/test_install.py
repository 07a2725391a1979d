"""`make install` and `make deb` give a command that needs neither the checkout nor root."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from framework.checkout import BUILD, ROOT, from_make
from framework.nix import source_files
from framework.zerosim import PATIENCE, SMALL

CACHE = os.environ.get("ZEROSIM_CACHE", Path.home() / ".cache/0sim")
# Covers the checkout and the cache in a mount namespace of its own, and goes on as nobody.
ISOLATE = """
mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 &&
exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
"""
COMPLETIONS = {
    "bash": "bash-completion/completions/0sim",
    "zsh": "zsh/site-functions/_0sim",
    "fish": "fish/vendor_completions.d/0sim.fish",
}
# Each takes the script and a line, and prints what Tab would offer.
COMPLETE = {
    "bash": """
        . "$0"
        read -ra COMP_WORDS <<<"$1"
        [[ $1 != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        [[ $(complete -p 0sim) =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" 0sim "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "fish": "source $argv[1]; complete --do-complete $argv[2] | cut -f1",
}


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def make(*args, **options):
    from_make("bin/0sim")
    return output("make", "--silent", "--assume-old=all", "-C", ROOT, *args, **options)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]


def commands(program, *words):
    """This command and all that its help lists, at any depth."""
    yield words
    listing = output(program, *words, "--help").partition("\nCommands:\n")[2].split("\n\n")[0]
    for word in re.findall(r"^  (?!help\b)(\S+)", listing, re.MULTILINE):
        yield from commands(program, *words, word)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "my prefix"
    make("install", f"PREFIX={folder}", umask=0o077)
    return folder


@pytest.fixture(scope="module")
def deb():
    make("deb", umask=0o077)
    version = output(BUILD / "bin/0sim", "--version").split()[1].replace("-", "~")
    return BUILD / f"0sim_{version}_amd64.deb"


@pytest.fixture
def home():
    """A folder for nobody. pytest's own are closed to other users."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("hiding the checkout and changing user need root")
    with tempfile.TemporaryDirectory(prefix="0sim install ") as name:
        Path(name).chmod(0o777)
        yield Path(name)


def check_that_nobody_runs_a_target(program, home):
    script = 'ls -A "$1"; echo mine >"$ZEROSIM_OUT/note"'
    done = subprocess.run(
        [
            *("unshare", "--mount", "sh", "-c", ISOLATE, "sh", ROOT, CACHE),
            *(program, "run", *SMALL, "--", "sh", "-c", script, "sh", ROOT),
        ],
        cwd=home,
        env={"PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PATIENCE,
        check=False,
    )
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    (note,) = home.glob("0sim-results/*/note")
    assert (note.read_text(), note.stat().st_uid) == ("mine\n", 65534)


def test_the_package_runs_a_target_without_the_checkout_or_root(home, deb, tmp_path):
    root = home / "root"
    database = root / "var/lib/dpkg"
    database.mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--admindir={database}", f"--log={tmp_path}/dpkg.log"]
    output(*dpkg, "--install", deb)

    check_that_nobody_runs_a_target(root / "usr/bin/0sim", home)

    output(*dpkg, "--remove", "0sim")
    assert [path for path in files(root) if database not in path.parents] == []


def test_the_package_is_only_files_under_usr(deb, tmp_path):
    output("dpkg-deb", "--raw-extract", deb, tmp_path)
    assert {path.name for path in (tmp_path / "DEBIAN").iterdir()} == {"control", "md5sums"}
    assert {path.name for path in tmp_path.iterdir()} == {"DEBIAN", "usr"}
    assert [path.name for path in (tmp_path / "usr/lib").iterdir()] == ["0sim"]

    summed = output("md5sum", "--check", "DEBIAN/md5sums", cwd=tmp_path).splitlines()
    assert len(summed) == sum(not path.is_symlink() for path in files(tmp_path / "usr"))
    listing = output("dpkg-deb", "--contents", deb).splitlines()
    kinds = {tuple(line.split()[:2]) for line in listing}
    modes = ["drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"]
    assert kinds <= {(mode, "root/root") for mode in modes}
    for name in ["man/man1/0sim.1.gz", "zsh/vendor-completions/_0sim", "doc/0sim/copyright"]:
        assert (tmp_path / "usr/share" / name).is_file()


def test_everyone_can_read_an_installation_whatever_the_umask(prefix):
    assert [path for path in [prefix, *prefix.rglob("*")] if not path.stat().st_mode & 0o004] == []


def test_uninstall_removes_its_own_files_and_no_others(tmp_path):
    where = [f"DESTDIR={tmp_path}/a stage", "PREFIX=/opt"]
    pages = tmp_path / "a stage/opt/share/man/man1"
    pages.mkdir(parents=True)
    (pages / "0simile.1").touch()
    (pages / "0sim-retired.1").touch()

    make("install", *where)
    assert not (pages / "0sim-retired.1").exists()
    make("uninstall", *where)
    assert files(tmp_path) == [pages / "0simile.1"]


def test_each_command_has_a_page_that_renders_without_warnings(prefix):
    names = ["-".join(["0sim", *words]) for words in commands(prefix / "bin/0sim")]
    assert "0sim-run" in names
    assert sorted(path.stem for path in files(prefix / "share/man")) == sorted(names)
    for name in names:
        done = subprocess.run(
            ["man", "--warnings=w", "--manpath", prefix / "share/man", name],
            env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "MANWIDTH": "80"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, ""), name
        assert name.replace("-", " ") in done.stdout.replace("-", " ")


def test_the_manual_comes_with_all_that_it_refers_to(prefix):
    manual = prefix / "share/doc/0sim"
    links = [
        page.parent / link
        for page in manual.rglob("*.md")
        for link in re.findall(r"]\((?!https:)([^)#]+)", page.read_text())
    ]
    examples = [manual / name for name in source_files() if name.startswith("examples/")]
    assert min(len(links), len(examples)) > 20
    assert [path for path in links + examples if not path.exists()] == []


def test_no_manual_shows_what_is_hidden(prefix):
    share = prefix / "share"
    for path in [*files(share / "man"), *(share / name for name in COMPLETIONS.values())]:
        text = path.read_text().replace("\\-", "-")
        assert not re.search(r"\binternal\b|run-declared|--stall|-l stall", text), path


@pytest.mark.parametrize("shell", COMPLETIONS)
def test_completions_prints_the_installed_script_and_it_parses(prefix, shell):
    script = prefix / "share" / COMPLETIONS[shell]
    assert output(prefix / "bin/0sim", "completions", shell) == script.read_text()
    output(shell, "-n", script)


@pytest.mark.parametrize("shell", COMPLETE)
def test_tab_completes_commands_options_and_values(prefix, shell, tmp_path):
    def offers(line):
        script = prefix / "share" / COMPLETIONS[shell]
        env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": tmp_path}
        return sorted(output(shell, "-c", COMPLETE[shell], script, line, env=env).split())

    assert offers("0sim doc") == ["doctor"]
    assert offers("0sim run --dry") == ["--dry-run"]
    assert offers("0sim run -m 1T --clock ") == ["host", "virtual"]


@pytest.mark.soak
def test_a_fresh_clone_installs_a_command_that_outlives_it(home):
    with tempfile.TemporaryDirectory() as name:
        clone = Path(name) / "clone"
        output("git", "clone", "--quiet", ROOT.as_uri(), clone)
        # Its own cargo folder: two checkouts can take turns with one, but not use it at once.
        env = {**os.environ, "ZEROSIM_CACHE": CACHE, "CARGO_TARGET_DIR": f"{name}/cargo"}
        # Variables given to the make above would override these.
        env.pop("MAKEFLAGS", None)
        output("make", "install", f"PREFIX={home}/prefix", cwd=clone, env=env)

    check_that_nobody_runs_a_target(home / "prefix/bin/0sim", home)
