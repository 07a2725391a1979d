"""`0sim scale` and `compare --functions`, mostly on results with chosen profiles."""

import contextlib
import itertools
import json
import random
import re
import shlex
from xml.etree import ElementTree

import pytest

from framework.profiles import build_shares, forecasts
from framework.results import cells, outcomes, quick_sweep, record, write_result
from framework.slurm import Cluster
from framework.zerosim import GIB, wait_until

INTERVAL_NS = 250_000
SIZES = [4, 8, 16, 32, 64]


def write_profile(folder, seconds, rng, **fields):
    """`seconds` has the true time of each stack, and the profile has samples of that."""
    total = sum(seconds.values())
    profile = {"interval_s": INTERVAL_NS / 1e9, "subject": "command", "subject_s": total}
    write_result(folder, {"work_ns": total * 1e9}, profile=profile, **fields)
    drawn = rng.choices(list(seconds), list(seconds.values()), k=int(total * 1e9 / INTERVAL_NS))
    lines = [f"[command];{stack} {drawn.count(stack) * INTERVAL_NS}\n" for stack in seconds]
    (folder / "profile.folded").write_text("".join(["[boot];[kernel];boots 9000000000\n", *lines]))


def write_sizes(folder, seconds, seed=1, sizes=SIZES):
    rng = random.Random(seed)
    for gib in sizes:
        for repeat in range(2):
            write_profile(folder / f"{gib}-{repeat}", seconds(gib), rng, memory=gib * GIB)
    return folder


def forecast(zerosim, *args, **options):
    return json.loads(zerosim.output("scale", "--format", "json", *args, **options))


def hidden_square(gib):
    square = 0.06 * (gib / 64) ** 2
    return {"main;setup": 0.94, "main;fill": gib / 64, "main;walk;[kernel];<b>scan": square}


def test_a_small_square_is_ranked_first_where_it_dominates(zerosim):
    found = forecast(zerosim, write_sizes(zerosim.cwd / "s", hidden_square), "--to", "16T")
    names = [(function["name"], function["exponent"]) for function in found["functions"]]
    assert names == [("<b>scan", 2), ("fill", 1), ("setup", 0)]
    first, truth = found["functions"][0], hidden_square(16384)
    assert (found["format"], found["finding"], first["callers"]) == (1, "<b>scan", ["walk", "main"])
    for part, seconds in [(first, max(truth.values())), (found["total"], sum(truth.values()))]:
        assert part["low_s"] < seconds < part["high_s"]
        assert (part["exponent"], part["predicted_s"]) == (2, pytest.approx(seconds, rel=0.15))
    assert forecast(zerosim, "s", "--to", "256G")["finding"] == "fill"

    text = " ".join(zerosim.output("scale", "s").split())
    assert text.startswith("<b>scan (kernel) will dominate. It grows as n^2")
    page = (zerosim.cwd / "s/scale/index.html").read_text()
    assert ("&lt;b&gt;scan" in page, "<b>" in page, page.count("<svg")) == (True, False, 2)


def test_two_sets_of_runs_are_told_apart_by_the_functions_that_scale_differently(zerosim):
    kernels = {
        "new": lambda gib: {"same": gib / 64, "bent": (gib / 64) ** 2 / 2, "flat": 0.2},
        "old": lambda gib: {"same": gib / 64, "bent": gib / 128, "flat": 0.4, "gone": gib / 256},
    }
    rng = random.Random(1)
    for (kernel, seconds), gib in itertools.product(kernels.items(), SIZES):
        folder = zerosim.cwd / f"s/{kernel}-{gib}"
        write_profile(folder, seconds(gib), rng, memory=gib * GIB, kernel=kernel)
    first, second = forecasts(zerosim.output("scale", "s", "--to", "256G", "--format", "json"))
    found = [(f["name"], f["baseline_exponent"], f["exponent"]) for f in second["differences"]]
    assert (first["differences"], found) == ([], [("bent", 2, 1), ("gone", None, 1)])
    text = zerosim.output("scale", "s", "--to", "256G")
    assert re.search(r"^gone +n +\S+ +\S+ +not seen$", text, re.MULTILINE)


def test_a_program_that_does_not_grow_gets_no_finding(zerosim):
    flat = {f"main;f{number}": 0.2 / number**1.5 for number in range(1, 101)}
    for seed in range(20):
        found = forecast(zerosim, write_sizes(zerosim.cwd / str(seed), lambda _: flat, seed))
        assert (found["finding"], found["total"]["exponent"]) == (None, 0), seed


@pytest.mark.parametrize(
    ("sizes", "why"), [(SIZES, "the smaller sizes predict 10%"), ([4, 8, 16], "it takes 4 sizes")]
)
def test_there_is_no_prediction_that_the_runs_do_not_support(zerosim, sizes, why):
    write_sizes(zerosim.cwd / "s", lambda gib: {"steps": 0.1 if gib < 64 else 1}, sizes=sizes)
    found = forecast(zerosim, "s")
    for part in [found["total"], *found["functions"]]:
        assert (part["predicted_s"], part["exponent"]) == (None, None)
    assert why in found["total"]["no_prediction"]
    assert "There is no prediction for 16T" in zerosim.output("scale", "s")


def test_a_total_takes_no_less_than_its_parts(zerosim):
    # The totals scatter, and the function does not.
    def seconds(gib):
        return {"fill": gib / 32, "rest": 3 + random.Random(gib).uniform(-0.3, 0.3)}

    found = forecast(zerosim, write_sizes(zerosim.cwd / "s", seconds))
    fill, total = found["functions"][0], found["total"]
    assert (fill["name"], fill["low_s"] > 400) == ("fill", True)
    assert fill["low_s"] <= total["low_s"] <= total["predicted_s"]


def test_compare_names_the_functions_that_differ(zerosim):
    rng = random.Random(1)
    for repeat in range(5):
        for side, seconds in [("a", {"same": 1, "gone": 0.1}), ("b", {"same": 1, "<new>": 0.5})]:
            rare = {"rare": 0.01} if repeat == 0 else {}
            write_profile(zerosim.cwd / side / str(repeat), seconds | rare, rng)
    both = json.loads(zerosim.output("compare", "a", "b", "--functions", "--format=json"))
    rows = [(row["metric"], row["verdict"]) for row in both["comparisons"][0]["rows"][1:]]
    assert rows == [
        ("<new>", "different"),
        ("gone", "different"),
        ("same", "no-detectable-difference"),
    ]
    titles = ElementTree.parse(zerosim.cwd / "b/difference/flame-1.svg").findall(".//{*}title")
    assert [title for title in titles if title.text.startswith("<new> (") and "; +" in title.text]


def test_options_reach_each_run_as_they_were_typed(zerosim):
    words = ["echo", 'a "b"\n\\', "$x"]
    args = ("--dry-run", "--sizes", "1G,2G,3G,4G", "--repeats=1", "--network", "--env", "A=1 2")
    lines = zerosim.output("scale", *args, "--", *words).split("0sim run ")[1:]
    options = ["--env=A=1 2", "--memory=1G", "--network", "--profile", "--profile-interval=250us"]
    assert (len(lines), shlex.split(lines[0], comments=True)) == (4, [*options, "--", *words])


def test_the_interval_can_be_set_without_asking_for_a_profile(zerosim):
    assert "interval=50us" in zerosim.output(
        "scale", "--dry-run", "--profile-interval=50us", "true"
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--sizes 1G,2G,1024M,4G true", "at least 4 sizes"),
        ("--sizes 1,2,4,8 true", "--sizes 1: a size needs a unit"),
        ("--over cpus --to 1T true", "--to 1T: expected a number of vCPUs"),
        ("-m 1G true", "--memory cannot be given here"),
        ("--detach true", "a sweep cannot set detach"),
        ("--cpus 2 plain", "the runs have been made"),
        ("--repeats 2 plain", "--repeats cannot be given here"),
        ("plain --dry-run", "--dry-run cannot be given here"),
        ("results/typo --to 4T", "there is no directory or program results/typo"),
        ("plain", "no good run there has a profile"),
        ("", "there is nothing to run"),
    ],
)
def test_mistakes_are_refused(zerosim, args, message):
    write_result(zerosim.cwd / "plain")
    assert message in zerosim.refusal("scale", *args.split())


@pytest.mark.soak
@pytest.mark.parametrize("way", ["--queue", "--slurm"])
def test_the_runs_can_be_made_elsewhere(zerosim, way):
    build_shares(zerosim.cwd / "shares", "-static")
    sizes = ("--sizes", "1G,2G,3G,4G", "--repeats", "1", "--engine", "exact", *zerosim.quick)
    with Cluster(zerosim.env) if way == "--slurm" else contextlib.nullcontext():
        done = zerosim.call("scale", way, "--out", "s", "--to", "64G", *sizes, "./shares", "grows")
        assert done.stderr.endswith(b"when the runs are done: 0sim scale s --to 64G\n")
        wait_until(lambda: outcomes(zerosim.cwd / "s") == ["ok"] * 4, interval=2)
    found = forecast(zerosim, "s", "--to", "64G")
    assert (found["finding"], found["functions"][0]["exponent"]) == ("linear", 1)


def test_a_matrix_has_variables_and_names_its_runs_by_them(zerosim):
    text = "command = '0sim-metric n $THREADS'\n[matrix]\nenv.THREADS = [3, 5]"
    file, sweep = quick_sweep(zerosim, text)
    zerosim.output("sweep", file)
    runs = [(run["name"], run["metrics"]["n"]) for run in map(record, cells(sweep))]
    assert runs == [("3-1", 3), ("5-1", 5)]
    assert "A: env.THREADS=3" in zerosim.output("compare", sweep, "--by", "env.THREADS")


def test_a_report_plots_the_users_own_columns(zerosim):
    samples = {"own": "step,name,wait_us\n1,a,0.5\n2,b,\n3,c,2.5\n"}
    zerosim.output("report", write_result(zerosim.cwd / "r", samples=samples))
    (plot,) = (zerosim.cwd / "r/report").glob("*.svg")
    assert (plot.name, "2.5us" in plot.read_text()) == (
        "plot-001-own-wait-us-against-step.svg",
        True,
    )
