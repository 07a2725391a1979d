"""A target with the stock kernel has what programs expect of a machine, for any user."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from framework.checkout import from_make
from framework.zerosim import ALONE, PATIENCE, Zerosim

CHECKS = [
    'getent hosts "$(hostname)"',
    "truncate -s 8M /tmp/disk && losetup -f /tmp/disk",
    "exec 3</dev/net/tun",
    "exec 3</dev/fuse",
    "modprobe veth",
    "modprobe zram && [ -b /dev/zram0 ]",
    *(f"mountpoint /dev/{name}" for name in ["hugepages", "mqueue", "pts", "shm"]),
    *(f"mountpoint /sys/{name}" for name in ["fs/bpf", "fs/cgroup", "kernel/tracing"]),
    '[ "$(ulimit -Sn) $(ulimit -Ss) $(umask)" = "3000 4096 0027" ]',
    "mktemp",
]
NOBODY = 65534
# Shows the build to nobody, in a mount namespace of its own, and goes on as that user.
AS_NOBODY = f"""
mount --bind "$1" build && shift &&
exec setpriv --reuid={NOBODY} --regid={NOBODY} --groups=4242 build/bin/0sim run --quiet "$@"
"""


@pytest.fixture(scope="module")
def failures(program, tmp_path_factory):
    zerosim = Zerosim(program, tmp_path_factory.mktemp("plain"))
    zerosim.wrapper = ["sh", "-c", 'ulimit -Sn 3000; ulimit -Ss 4096; umask 027; exec "$@"', "sh"]
    script = 'for check; do bash -c "$check" >&2 || echo "$check"; done'
    with tempfile.TemporaryDirectory(dir="/dev/shm") as zerosim.env["TMPDIR"]:
        run = zerosim.run(*ALONE, "-m", "1G", "--", "sh", "-c", script, "sh", *CHECKS).ok()
    return run.stdout.decode().splitlines(), run.stderr


@pytest.mark.parametrize("check", CHECKS)
def test_it_works_as_on_a_plain_machine(failures, check):
    failed, errors = failures
    assert check not in failed, errors


@pytest.fixture
def as_nobody(zerosim):
    """Runs a script in a target that nobody has started, in a git repository of theirs."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("changing user needs root")
    build = from_make("bin").parent

    def run(script, *options):
        kernel = ["--kernel", "build/lib/0sim/platform/bzImage", "-m", "256M", *ALONE]
        command = ["unshare", "--mount", "sh", "-c", AS_NOBODY, "sh", build, *kernel, *options]
        done = subprocess.run(
            [*command, "--", "sh", "-ec", script],
            cwd=home,
            env={"PATH": "/usr/sbin:/usr/bin:/bin", "HOME": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    with tempfile.TemporaryDirectory() as home:
        Path(home, "build").mkdir()
        subprocess.run(["git", "init", "--quiet", home], check=True)
        subprocess.run(["chown", "--recursive", f"{NOBODY}:{NOBODY}", home], check=True)
        yield run


def test_for_another_user_than_root_git_and_su_work(as_nobody):
    script = "git rev-parse --git-dir; stat -c %u .; su -s /bin/sh daemon -c whoami"
    assert as_nobody(script) == [".git", "0", "daemon"]


def test_the_command_can_run_as_the_user(as_nobody):
    script = """
        git rev-parse --git-dir; id -u; id -G >/dev/stdout
        touch here "$ZEROSIM_OUT/there"; stat -c %u here "$ZEROSIM_OUT/there"; ! touch /etc/mine
    """
    user = str(NOBODY)
    assert as_nobody(script, "--user") == [".git", user, f"{user} 4242", user, user]


def test_the_user_can_use_the_scratch_disk(as_nobody):
    script = "echo mine >/dev/vda; head -1 /dev/vda"
    assert as_nobody(script, "--user", "--scratch-disk", "1M") == ["mine"]
