"""Results with chosen figures, for the commands that only read them; and sweeps' directories."""

import json

from framework.zerosim import GIB


def write_result(folder, metrics=None, *, memory=GIB, kernel="6.12", samples=None, **fields):
    """`samples` has the text of each CSV file, by its name."""
    folder.mkdir(parents=True)
    record = {
        "format": 1,
        "outcome": "ok",
        "metrics": metrics or {},
        "target": {"memory_bytes": memory, "cpus": 1, "kernel": kernel},
        "time": {"target_s": 2.0, "wall_s": 30.0, "boot_wall_s": 10.0},
    }
    (folder / "result.json").write_text(json.dumps(record | fields))
    (folder / "console.log").write_text("Linux version\n")
    for name, text in (samples or {}).items():
        (folder / f"{name}.csv").write_text(text)
    return folder


def write_repeats(folder, values, metric="boot_ns", **options):
    for number, value in enumerate(values):
        write_result(folder / str(number), {metric: value}, **options)
    return folder


def quick_sweep(zerosim, text, name="s"):
    """Write a sweep of the cheapest real runs. Return its file and its directory."""
    common = "ground-truth = true\nmemory = '256M'\nappend = 'quiet nolapic_timer'\n"
    common += f"kernel = '{zerosim.quick_kernel}'"
    (zerosim.cwd / f"{name}.toml").write_text(f"{common}\n{text}")
    return f"{name}.toml", zerosim.cwd / "0sim-results" / name


def cells(sweep):
    return [
        sweep / cell["name"] for cell in json.loads((sweep / "sweep.json").read_text())["cells"]
    ]


def record(result):
    """Empty until the run has begun."""
    try:
        return json.loads((result / "result.json").read_text())
    except FileNotFoundError:
        return {}


def outcomes(sweep):
    return [record(cell).get("outcome") for cell in cells(sweep)]


def attempts(sweep):
    return sorted(path for path in (sweep / "attempts").iterdir() if path.is_dir())
