"""The user's files: shares, the result, and what a command writes under its working directory."""

import os
import signal
import sqlite3
import stat
import subprocess
import tarfile
import time

import pytest

from framework.zerosim import MIB, Zerosim, wait_until

PYTHON = "/usr/bin/python3"
# Each check runs in a share and in the result, and prints its failure.
CHECKS = r"""
import fcntl, mmap, os, socket, sqlite3, subprocess, sys

def shared_mapping():
    with open("mapped", "w+b") as file:
        file.truncate(8192)
        # It is never unmapped or synced, and has to arrive all the same.
        kept.append(mmap.mmap(file.fileno(), 8192))
    kept[-1][5000:5002] = b"hi"

def write_ahead_log():
    writer, reader = sqlite3.connect("db"), sqlite3.connect("db")
    writer.executescript("pragma journal_mode=wal; create table t(x); insert into t values(7)")
    assert reader.execute("select x from t").fetchall() == [(7,)]

def unix_socket():
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket"), server.listen(), client.connect("socket")

def fifo():
    os.mkfifo("fifo")
    ends = os.open("fifo", os.O_RDWR)
    assert (os.write(ends, b"through"), os.read(ends, 9)) == (7, b"through")
    os.unlink("fifo")
    assert os.fstat(ends).st_nlink == 0

def allocation():
    subprocess.run(["fallocate", "--length", "1M", "allocated"], check=True)
    assert os.stat("allocated").st_blocks >= 2048

def locks():
    with open("lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX), fcntl.lockf(file, fcntl.LOCK_EX)
        assert subprocess.run(["flock", "--nonblock", "lock", "true"]).returncode == 1

def archive():
    subprocess.run(["tar", "xf", f"{top}/archive.tar"], check=True)
    file = os.stat("tree/second")
    assert (file.st_uid, file.st_mode & 0o777, file.st_mtime, file.st_nlink) == (77, 0o464, 9, 2)

def deleted_while_open():
    with open("brief", "w+") as file:
        os.unlink("brief"), file.write("still"), file.seek(0)
        assert (os.fstat(file.fileno()).st_nlink, file.read()) == (0, "still")

def renamed_while_in_it():
    os.makedirs("before/inner"), os.chdir("before/inner"), os.rename("../../before", "../../after")
    open(os.fsdecode(b"odd \xff\n"), "w").close(), os.chdir("../..")

def large_listing():
    os.mkdir("many")
    names = {f"{number:0200}" for number in range(60)}
    for name in names:
        os.symlink("nowhere", f"many/{name}")
    assert set(os.listdir("many")) == names

def no_privileged_files():
    open("program", "w").close(), os.chmod("program", 0o6755)
    assert subprocess.run(["mknod", "device", "b", "8", "0"], capture_output=True).returncode

top, kept = os.getcwd(), []
checks = [value for value in globals().values() if type(value).__name__ == "function"]
for folder in "share", os.environ["ZEROSIM_OUT"]:
    for check in checks:
        os.chdir(top), os.chdir(folder)
        try:
            check()
        except Exception as error:
            print(folder, check.__name__, repr(error))
sys.stdout.flush(), os._exit(0)
"""
SCRIPT = f"""
{PYTHON} checks.py
mv old renamed; echo 42 >answer.csv; mkdir -p deep/er; ln -s ../../answer.csv deep/er/link
echo more >>edited; rm deleted; truncate -s 1T sparse; head -c 65M /dev/zero >large
echo elsewhere >/tmp/elsewhere
"""


def write_archive(path):
    with tarfile.open(path, "w") as archive:
        for name, kind in [("tree/first", tarfile.REGTYPE), ("tree/second", tarfile.LNKTYPE)]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "tree/first"
            member.uid, member.mode, member.mtime = 77, 0o464, 9
            archive.addfile(member)


@pytest.fixture(scope="module")
def session(program, tmp_path_factory):
    zerosim = Zerosim(program, tmp_path_factory.mktemp("files"))
    for folder in ["share", "old"]:
        (zerosim.cwd / folder).mkdir()
    for name in ["old/file", "edited", "deleted"]:
        (zerosim.cwd / name).write_text("original\n")
    (zerosim.cwd / "checks.py").write_text(CHECKS)
    write_archive(zerosim.cwd / "archive.tar")
    options = [*zerosim.quickest, "--share", "share"]
    return zerosim, zerosim.run(*options, "--", "sh", "-ec", SCRIPT).ok()


def test_a_share_and_the_result_are_whole_file_systems(session):
    zerosim, run = session
    assert run.stdout.decode() == ""
    for folder in [zerosim.cwd / "share", run.out]:
        assert (folder / "mapped").read_bytes()[5000:5002] == b"hi"
        assert sqlite3.connect(folder / "db").execute("select x from t").fetchall() == [(7,)]
        assert os.listdir(bytes(folder / "after/inner")) == [b"odd \xff\n"]


def test_what_a_target_makes_stays_the_users_and_grants_nothing(session):
    share = session[0].cwd / "share"
    assert (share / "tree/first").stat().st_uid == os.geteuid()
    assert stat.S_IMODE((share / "program").stat().st_mode) == 0o755
    assert not (share / "device").exists()


def test_what_is_written_under_the_working_directory_is_kept_in_the_result(session):
    zerosim, run = session
    files = run.out / "files"
    assert sorted(path.name for path in files.iterdir()) == [
        "answer.csv",
        "deep",
        "edited",
        "sparse",
    ]
    assert (files / "deep/er/link").read_text() == "42\n"
    assert (files / "edited").read_text() == "original\nmore\n"
    assert ((files / "sparse").stat().st_size, (files / "sparse").stat().st_blocks) == (1 << 40, 0)
    assert run.result["kept_files"] == {
        **{"folder": "files", "files": 4, "bytes": 17},
        **{"left_files": 1, "left_bytes": 65 * MIB},
    }
    assert "is in files/: 4 files" in run.stderr
    assert (
        "no room for 1 file (65M) that the command wrote under its working directory" in run.stderr
    )

    names = {"archive.tar", "checks.py", "deleted", "edited", "old", "share"}
    assert {path.name for path in zerosim.cwd.iterdir()} == names
    assert (zerosim.cwd / "edited").read_text() == "original\n"


def test_a_run_that_is_ended_early_keeps_them_too(zerosim):
    script = "echo partial >log; echo up; exec sleep infinity"
    with zerosim.start(*zerosim.quickest, "--", "sh", "-c", script) as (process, out):
        assert process.stdout.readline() == b"up\n"
        # As timeout(1) does.
        process.terminate()
        time.sleep(0.01)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait() == 130
    assert (out / "files/log").read_text() == "partial\n"


def test_output_and_errors_in_one_file_keep_their_order(zerosim):
    script = "for i in $(seq 1 2 199); do echo $i; echo $((i + 1)) >&2; done"
    command = ["-q", *zerosim.quickest, "--", "sh", "-c", script]
    with zerosim.start(*command, stderr=subprocess.STDOUT) as (process, _):
        assert [int(line) for line in process.stdout] == list(range(1, 201))


def test_files_are_served_while_nobody_reads_the_output(zerosim):
    # It copies a file once `yes` has not run for a second.
    script = """
        yes & runs() { grep ^voluntary /proc/$!/status; }
        until [ "$(runs)" = "$(sleep 1; runs)" ]; do :; done
        cat /etc/passwd >"$ZEROSIM_OUT/served"; wait
    """
    with zerosim.start(*zerosim.quickest, "--", "sh", "-c", script) as (_, out):
        served = out / "from-target/served"
        wait_until(lambda: served.exists() and served.read_text().startswith("root:"))
