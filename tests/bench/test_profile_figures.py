"""What profiles cost, and how well `0sim scale` predicts. Each test prints its figures."""

import json
import re
from statistics import median

import pytest

from framework.profiles import build_shares, forecasts, shares
from framework.results import cells, record

pytestmark = pytest.mark.figures
LASTING = ("--platform", "default")
HOURS = 3 * 3600


@pytest.fixture(autouse=True)
def platform(zerosim):
    build_shares(zerosim.cwd / "shares", "-static")
    zerosim.output("platform", "start", "--engine", "exact")


def scale(zerosim, *args):
    options = ("--out", "sweep", "--format", "json", "--repeats", "1", *LASTING)
    found = json.loads(zerosim.output("scale", *options, *args, timeout=HOURS))
    print(zerosim.output("scale", "sweep", "--to", args[args.index("--to") + 1]))
    return found


def by_extrap(zerosim, figure, size):
    """Extra-P's prediction from the sweep's runs, as text."""
    try:
        from extrap.entities.coordinate import Coordinate  # noqa: PLC0415
        from extrap.entities.measurement import Measurement  # noqa: PLC0415
        from extrap.modelers.single_parameter.basic import SingleParameterModeler  # noqa: PLC0415
    except ImportError as error:
        return f"Extra-P is left out: {error}"
    points = [
        Measurement(
            Coordinate(record(cell)["target"]["memory_bytes"] / 2**30), None, None, figure(cell)
        )
        for cell in cells(zerosim.cwd / "sweep")
    ]
    function = SingleParameterModeler().create_model(points).hypothesis.function
    return f"Extra-P: {function.evaluate(size):.4g} by {function.to_string()}"


def test_cost_and_accuracy_beside_perf_in_the_target(zerosim):
    zerosim.run(*LASTING, "-m", "1G", "--save", "booted", "true").ok()
    work = "./shares fixed; ./shares fixed; ./shares locked"

    def run(*options, script=work):
        return zerosim.run(*LASTING, "--from", "booted", *options, "--", "sh", "-ec", script).ok()

    pairs = [(run(), run("--profile")) for _ in range(3)]
    for name, runs in zip(["plain", "profiled"], zip(*pairs, strict=True), strict=True):
        walls = [each.result["time"]["wall_s"] for each in runs]
        print(name, runs[0].series("elapsed_ns"), f"wall {median(walls):.2f} of", walls)
    plain, profiled = pairs[0]
    print(shares(profiled.out, "[process shares]").most_common(3))
    assert profiled.series("elapsed_ns") == pytest.approx(plain.series("elapsed_ns"), rel=0.005)

    for mode in ["fixed", "locked"]:
        script = f"cd /tmp; perf record -qg -o data -F 1000 $OLDPWD/shares {mode}"
        report = run(script=f"{script}; perf report -i data --no-children -g none").stdout.decode()
        print("perf", mode, re.findall(r"elapsed_ns: \d+|[\d.]+%.* (?:half|most\w+|fifth)", report))


def test_the_boot_of_a_terabyte(zerosim):
    options = ("--workload", "boot", "--append", "quiet")
    total = scale(zerosim, "--to", "1T", *options)["total"]
    real = zerosim.run(*LASTING, "-m", "1T", "--profile", *options, timeout=HOURS).ok()
    print(total, real.stderr, by_extrap(zerosim, lambda c: record(c)["profile"]["subject_s"], 1024))
    assert total["predicted_s"] == pytest.approx(real.result["profile"]["subject_s"], rel=0.1)


def test_a_fork_at_eight_times_the_largest_size(zerosim):
    command = ("--append", "quiet", "--", "sh", "-c", "./shares fork 3>$ZEROSIM_OUT/metrics")
    (fork,) = scale(zerosim, "--sizes", "512M,768M,1G,1536M,2G", "--to", "16G", *command)["metrics"]
    real = zerosim.run(*LASTING, "-m", "16G", *command, timeout=HOURS).ok().result["metrics"]
    print(fork, real, by_extrap(zerosim, lambda cell: record(cell)["metrics"]["fork_ns"], 16))
    assert fork["predicted"] == pytest.approx(real["fork_ns"], rel=0.1)


def test_a_program_that_does_not_grow_gets_no_finding(zerosim):
    (zerosim.cwd / "flat.toml").write_text(f"""
        kernel = '{zerosim.quick_kernel}'
        append = "quiet"
        platform = "default"
        profile = true
        profile-interval = "250us"
        setup = "true"
        command = "./shares flat $SEED"
        [matrix]
        memory = ["1G", "2G", "4G", "8G"]
        env.SEED = {list(range(20))}
    """)
    zerosim.output("sweep", "flat.toml", "--out", "flat", timeout=HOURS)
    found = forecasts(zerosim.output("scale", "flat", "--format", "json"))
    print([each["total"]["exponent"] for each in found])
    assert [(len(each["sizes"]), each["finding"]) for each in found] == [(4, None)] * 20


def test_a_square_of_three_percent(zerosim):
    args = (*zerosim.quick, "--sizes", "1G,2G,4G,8G,16G", "--to", "1T", "./shares", "grows")
    first = scale(zerosim, "--profile-interval", "100us", *args)["functions"][0]

    def seconds(cell):
        functions = record(cell)["profile"]["functions"]
        return sum(each["own_s"] for each in functions if each["name"] == "quadratic")

    print(first, by_extrap(zerosim, seconds, 1024))
    assert (first["name"], first["exponent"], first["callers"][0]) == ("quadratic", 2, "main")
    assert first["low_s"] < 0.03 * 64**2 < first["high_s"]
