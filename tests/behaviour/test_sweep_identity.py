"""A sweep takes only its own results, and only while they are of today's files."""

import shutil
from pathlib import Path

import pytest

from framework.results import cells, record

RELEASED = Path(__file__).with_name("stored") / "8e2ddae/sweep"
QUARTZ = "latency: { write = 900; };"


def planned(zerosim, *args):
    return [
        line.split("# ")[-1] for line in zerosim.output("sweep", "--dry-run", *args).splitlines()
    ]


def start(zerosim, file, *args):
    """Saves the sweep, whose runs time out at once. Returns its directory."""
    done = zerosim.call("sweep", file, *args)
    assert done.returncode == 1, done.stderr
    return zerosim.cwd / done.stderr.decode().split("0sim: results  ")[1].strip()


def write_sweep(path, text="command = 'true'"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"timeout = '1ms'\n{text}")
    return path


def test_two_files_with_one_stem_have_a_directory_each(zerosim):
    a, b = (write_sweep(zerosim.cwd / side / "bench.toml") for side in "ab")
    first, second = start(zerosim, a), start(zerosim, b)
    assert (first.name, second.name[:6]) == ("bench", "bench-")
    assert (start(zerosim, b), start(zerosim, a)) == (second, first)
    assert f"it holds the sweep of {a}" in zerosim.refusal("sweep", b, "--out", first)


def test_a_sweep_that_is_moved_with_its_file_is_still_the_same(zerosim):
    files = ["a/s.toml", "b/s.toml"]
    names = [start(zerosim, write_sweep(zerosim.cwd / file)).name for file in files]
    zerosim.cwd = Path(shutil.move(zerosim.cwd, zerosim.scratch / "moved"))
    assert [planned(zerosim, file) for file in files] == [[], []]
    assert [start(zerosim, file).name for file in reversed(files)] == names[::-1]


def test_a_renamed_file_keeps_its_directory_from_its_neighbours(zerosim):
    file = write_sweep(zerosim.cwd / "old.toml")
    out = start(zerosim, file)
    file.rename(zerosim.cwd / "new.toml")
    other = write_sweep(zerosim.cwd / "other.toml", "command = 'false'")
    assert "it holds the sweep of" in zerosim.refusal("sweep", other, "--out", out)
    assert planned(zerosim, "new.toml", "--out", out) == []


def test_a_timeout_is_the_same_in_any_spelling(zerosim):
    file = write_sweep(zerosim.cwd / "s.toml")
    start(zerosim, file)
    for timeout, missing in [("1000US", 0), ("2ms", 1)]:
        file.write_text(f"timeout = '{timeout}'\ncommand = 'true'")
        assert len(planned(zerosim, file)) == missing


@pytest.mark.parametrize(
    ("setting", "name", "text"),
    [
        ("command = ['./bench']", "bench", "#!/bin/sh"),
        ("command = 'taskset 1 ./bench >/dev/null'", "bench", "#!/bin/sh"),
        ("command = 'sort <data'", "data", "1"),
        ("command = 'true'\ncbmm = 'p.csv'", "p.csv", "huge,mmap,1"),
        ("command = 'true'\nquartz = 'q.ini'", "q.ini", QUARTZ),
    ],
)
def test_a_change_to_a_file_that_it_uses_makes_new_runs(zerosim, setting, name, text):
    used = zerosim.cwd / name
    used.write_text(text)
    used.chmod(0o755)
    start(zerosim, write_sweep(zerosim.cwd / "s.toml", setting))
    used.write_text(text + "\n")
    assert len(planned(zerosim, "s.toml")) == 1
    used.write_text(text)
    assert planned(zerosim, "s.toml") == []


def test_so_does_another_stock_kernel(zerosim, lib):
    start(zerosim, write_sweep(zerosim.cwd / "s.toml"))
    other = zerosim.scratch / "lib"
    shutil.copytree(lib, other, copy_function=lambda old, new: Path(new).symlink_to(old))
    zerosim.env["ZEROSIM_LIB"] = str(other)
    assert planned(zerosim, "s.toml") == []
    (other / "guest/boot/vmlinuz").unlink()
    shutil.copy(zerosim.quick_kernel, other / "guest/boot/vmlinuz")
    assert len(planned(zerosim, "s.toml")) == 1


def test_a_released_sweep_resumes_on_its_engine_and_then_notices_changes(zerosim):
    shutil.copytree(RELEASED, zerosim.cwd, dirs_exist_ok=True)
    (zerosim.cwd / "results").rename(zerosim.cwd / "0sim-results")
    sweep, file = zerosim.cwd / "0sim-results/s", zerosim.cwd / "s.toml"
    finished = {cell: record(cell) for cell in cells(sweep)}
    assert planned(zerosim, file) == []
    assert "command: ./bench" in zerosim.output("compare", sweep)

    file.write_text("repeats = 2\ntimeout = '1ms'\n" + file.read_text())
    assert start(zerosim, file) == sweep
    assert {cell: record(cell) for cell in cells(sweep)[:2]} == finished
    assert [record(cell)["platform"]["engine"] for cell in cells(sweep)] == ["tcg"] * 4

    (zerosim.cwd / "bench").write_text("#!/bin/sh\n")
    assert len(planned(zerosim, file)) == 4
