"""`0sim sweep`: what it refuses, and that it makes each run once, whatever happens meanwhile."""

import shutil
import signal

import pytest

from framework.checkout import ROOT
from framework.results import attempts, cells, outcomes, quick_sweep, record
from framework.zerosim import wait_until


def planned(zerosim, file):
    return zerosim.output("sweep", "--dry-run", file).splitlines()


def break_qemu(zerosim, also="true"):
    """It still tells its version."""
    zerosim.wrap_qemu(f'[ "$1" = -nodefaults ] && {also} && exit 1')


def test_a_killed_sweep_finishes_with_no_run_lost_or_made_twice(zerosim):
    arms = "[arms.good]\ncommand = '0sim-metric n 7'\n[arms.'bad, <b>']\ncommand = 'exit 3'"
    file, sweep = quick_sweep(zerosim, arms)
    with zerosim.popen("sweep", file) as process:
        wait_until(lambda: (sweep / "sweep.json").exists() and outcomes(sweep)[1])
        process.send_signal(signal.SIGKILL)
    first = record(cells(sweep)[0])
    assert (first["outcome"], first["metrics"]) == ("ok", {"n": 7})

    done = zerosim.call("sweep", file)
    assert (done.returncode, outcomes(sweep)) == (1, ["ok", "failed"]), done.stderr
    assert "[2/2, about " in done.stderr.decode()
    assert record(cells(sweep)[0]) == first
    assert [record(attempt)["outcome"] for attempt in attempts(sweep)] == ["interrupted"]

    # A command's failure is an answer. Only more repeats are missing.
    assert planned(zerosim, file) == []
    (zerosim.cwd / file).write_text("repeats = 2\n" + (zerosim.cwd / file).read_text())
    assert [line[-2:] for line in planned(zerosim, file)] == ["-2", "-2"]
    assert zerosim.processes() == []


def test_the_simulators_failures_are_tried_again_and_kept(zerosim):
    file, sweep = quick_sweep(zerosim, "command = 'true'\nretries = 1")
    break_qemu(zerosim)
    for tried in [2, 4]:
        done = zerosim.call("sweep", file)
        assert (done.returncode, b"1 missing" in done.stderr) == (125, True), done.stderr
        assert [record(one)["outcome"] for one in attempts(sweep)] == ["simulator-error"] * tried


def test_an_upgrade_of_the_command_does_not_end_a_sweep(zerosim, lib):
    file, sweep = quick_sweep(zerosim, "command = 'true'\nretries = 1")
    original, zerosim.program = zerosim.program, shutil.copy(zerosim.program, zerosim.scratch)
    zerosim.env["ZEROSIM_LIB"] = str(lib)
    break_qemu(zerosim, also=f"install '{original}' '{zerosim.program}'")
    zerosim.call("sweep", file)
    assert len(attempts(sweep)) == 2


def test_a_timeout_stands_until_it_is_raised(zerosim):
    file, sweep = quick_sweep(zerosim, "command = 'true'\ntimeout = '10ms'")
    assert (zerosim.call("sweep", file).returncode, outcomes(sweep)) == (1, ["timeout"])
    assert planned(zerosim, file) == []
    quick_sweep(zerosim, "command = 'true'\ntimeout = '1h'")
    assert len(planned(zerosim, file)) == 1


def test_a_kernel_that_is_built_again_has_cells_of_its_own(zerosim):
    image = shutil.copy(zerosim.quick_kernel, zerosim.cwd / "bzImage")
    (zerosim.cwd / "s.toml").write_text("kernel = 'bzImage'\ncommand = 'true'")
    before = planned(zerosim, "s.toml")
    image.touch()
    assert planned(zerosim, "s.toml") == before
    image.write_bytes(image.read_bytes() + b"\0")
    assert planned(zerosim, "s.toml") != before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n[matrix]\nmemroy = ['1G']", 'line 4: there is no key "memroy"; did you mean memory?'),
        ("[matrix]\nmemory = [\n'1G',\n'2',\n]", 'line 5: memory = "2": a size needs a unit'),
        ("kernel = 's.tom'", 'line 2: kernel = "s.tom": there is no s.tom; did you mean s.toml?'),
        ("kernel = 's.toml'", "(line 2): --kernel s.toml: this is not a bzImage"),
        ("monitor = ['pis']", 'line 2: monitor = "pis": no monitor is called "pis"; did you'),
        (
            f"repeats = 9999\n[matrix]\ncpus = {[*range(1, 999)]}\nnodes = {[*range(1, 999)]}",
            "a sweep has at most 10000",
        ),
    ],
    ids=["key", "size", "no kernel", "bad kernel", "monitor", "limit"],
)
def test_a_mistake_is_found_before_anything_runs(zerosim, text, message):
    (zerosim.cwd / "s.toml").write_text(f"command = 'true'\n{text}")
    assert message in zerosim.refusal("sweep", "s.toml")
    assert not (zerosim.cwd / "0sim-results").exists()


def test_a_folder_of_other_files_is_left_alone(zerosim):
    file, _ = quick_sweep(zerosim, "command = 'true'")
    assert "not a sweep's directory" in zerosim.refusal("sweep", file, "--out", ".")
    assert [path.name for path in zerosim.cwd.iterdir()] == [file]


def test_the_manuals_example_reads_the_same_as_windows_would_save_it(zerosim):
    example = (ROOT / "docs/sweeps.md").read_text().split("```toml\n")[1].split("```")[0]
    for name in ["linux-old", "linux-new"]:
        (zerosim.cwd / name).symlink_to(zerosim.quick_kernel)
    (zerosim.cwd / "s.toml").write_text(example)
    clean = planned(zerosim, "s.toml")
    assert len(clean) == 20
    assert ["linux-old" in line for line in clean] == [True, False] * 10
    for encoding in ["utf-8-sig", "utf-16"]:
        typed = example.replace("memory", " Memory ").replace("matrix", "MATRIX")
        (zerosim.cwd / "s.toml").write_text(typed, encoding=encoding, newline="\r\n")
        assert planned(zerosim, "s.toml") == clean
