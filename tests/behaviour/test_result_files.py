"""Nothing that a run or its command writes is lost, and none of it is more public than it was."""

import gzip
import os
import signal
import stat

import pytest

from framework.results import record, write_repeats
from framework.zerosim import Zerosim, finish, wait_until

SCRIPT = """
echo kept
rm -rf "$ZEROSIM_OUT"/* "$ZEROSIM_OUT"/.[!.]*
cd "$ZEROSIM_OUT"
echo '{"score": 42}' >result.json
echo own >stdout
mkdir folder && cat result.json >folder/copy
ln -s "$ZEROSIM_OUT/folder/copy" folder/link
sleep 1000 >log &
seq 30000 > >(sleep 1; sort -n | gzip >numbers.gz)
"""


@pytest.fixture(scope="module")
def run(program, tmp_path_factory):
    zerosim = Zerosim(program, tmp_path_factory.mktemp("files"))
    zerosim.wrapper = ["sh", "-c", 'umask 077; exec "$0" "$@"']
    return zerosim.run(*zerosim.quickest, "--monitor", "vmstat", "--", "bash", "-c", SCRIPT).ok()


def test_a_command_that_empties_its_folder_takes_no_log_along(run):
    assert (run.out / "stdout").read_text() == "kept\n"
    assert (run.out / "console.log").exists()
    assert len(run.samples("vmstat")) >= 2


def test_its_own_files_with_our_names_are_kept_beside_ours(run):
    own = run.out / "from-target"
    assert {path.name: path.read_text() for path in own.iterdir()} == {
        "result.json": '{"score": 42}\n',
        "stdout": "own\n",
    }
    assert (run.out / "folder/copy").read_text() == '{"score": 42}\n'
    assert (run.out / "folder/link").read_text() == '{"score": 42}\n'
    assert not [path for path in run.out.iterdir() if path.is_symlink()]
    assert any("from-target/" in warning for warning in run.result["warnings"])


def test_a_writer_gets_to_finish_and_a_sleeper_is_not_waited_for(run):
    assert gzip.decompress((run.out / "numbers.gz").read_bytes()).count(b"\n") == 30000
    (warning,) = [warning for warning in run.result["warnings"] if "cut short" in warning]
    assert "sleep was left running" in warning
    assert run.result["time"]["target_s"] < 5


def test_every_file_follows_the_umask(run):
    assert [path for path in [run.out, *run.out.rglob("*")] if path.stat().st_mode & 0o077] == []


def test_the_result_has_what_was_asked_for_and_what_ran(run):
    spec, digests = run.result["spec"], run.result["digests"]
    assert (spec["command"], spec["monitor"]) == (["bash", "-c", SCRIPT], ["vmstat:1s"])
    assert (spec["memory"], spec["ground-truth"], spec["cbmm"]) == ("256M", True, None)
    assert {len(digests["kernel"]), len(digests["program"])} == {16}
    assert "$PATH/gzip" in digests["inputs"]


def test_a_shells_transcript_is_its_users_alone(zerosim):
    zerosim.wrapper = ["sh", "-c", 'umask 022; exec "$0" "$@"']
    run = zerosim.run(*zerosim.quickest, stdin=b"echo secret; echo public >$ZEROSIM_OUT/x\n").ok()
    modes = [stat.S_IMODE((run.out / name).stat().st_mode) for name in ["stdout", "stderr", "x"]]
    assert (run.stdout, modes) == (b"secret\n", [0o600, 0o600, 0o644])


def test_a_killed_run_keeps_its_metrics_and_files(zerosim):
    script = "0sim-metric n 7; touch $ZEROSIM_OUT/ready; sleep 1000"
    with zerosim.start(*zerosim.quickest, "--", "bash", "-c", script) as (process, out):
        wait_until((out / "ready").exists)
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: record(out)["outcome"] != "running")
        assert finish(process, out).result["metrics"] == {"n": 7}
    assert not (out / "ready").is_symlink()
    assert not (out / "from-target").exists()


@pytest.mark.parametrize(
    "command",
    [
        "compare a b",
        "report a",
        "export a",
        "status --json",
        "queue",
        "run --dry-run",
        "completions bash",
    ],
)
def test_a_closed_pipe_is_no_error_of_the_simulators(zerosim, command):
    for side in "ab":
        write_repeats(zerosim.cwd / side, [1, 2])
    reader, writer = os.pipe()
    os.close(reader)
    with zerosim.popen(*command.split(), stdout=writer) as process:
        os.close(writer)
        status = 0 if command.startswith("status") else 128 + signal.SIGPIPE
        assert (process.stderr.read(), process.wait()) == (b"", status)
