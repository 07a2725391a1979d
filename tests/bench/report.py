"""Writes the tables of docs/benchmarks.md from whatever runs there are."""

import re

from bench.arms import DENSEST_STOCK, LIKE_STOCK, NO_ZBIT, OURS, SPILLING, STOCK, WITHOUT_A_SHORTCUT
from bench.figures import DISK, RAM, Hidden, compared, headline, timed
from framework.zerosim import MIB

WORKLOADS = ["touch", "memcached"]
HEADLINES = [(OURS, "touch"), (OURS, "idle"), (OURS, "memcached"), (SPILLING, "memcached")]
COMPARED = [OURS, DENSEST_STOCK]
TIMED = [OURS, *STOCK, NO_ZBIT]
COUNTED = [OURS, *WITHOUT_A_SHORTCUT, LIKE_STOCK]
DENSITY = ["Runs of each size", "More RAM", "More disk", "Density", "Spread"]
NOT_RUN = "not run"


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def times(ratio):
    """Three digits at most: no run is more exact."""
    return f"{float(f'{ratio:.3g}'):,.0f}x"


def density_row(runs, name, growth):
    growth = growth.so_far(runs)
    start = [name, str(growth.repeats)]
    if not growth.repeats:
        return [*start, "", "", NOT_RUN, ""]
    start += [f"{growth.of(runs, column) / MIB:,.0f} MiB" for column in [RAM, DISK]]
    if not growth.is_above_noise(runs):
        return [*start, "lost in the noise", ""]
    middle, least, most = map(times, growth.density(runs))
    return [*start, middle, f"{least} to {most}" if growth.repeats > 1 else "unknown"]


def seconds(runs, arm, workload):
    growth = timed(arm, workload)
    return growth.seconds_per_gib(runs) if runs.has(growth.cells) else None


def hidden(runs, arm, workload):
    figure = Hidden(arm, workload)
    return figure.per_gib(runs) / 1e9 if runs.has(figure.cells) else None


def rows(runs, arms, measure, form):
    def shown(value):
        return NOT_RUN if value is None else form.format(value)

    every = [[arm.title, *(shown(measure(runs, arm, w)) for w in WORKLOADS)] for arm in arms]
    return [row for row in every if set(row[1:]) != {NOT_RUN}]


def tables(runs):
    by_workload = ["Platform", *(f"`{name}`" for name in WORKLOADS)]
    headlines = [
        density_row(runs, f"`{workload}`" + ", spilling" * arm.spills, headline(arm, workload))
        for arm, workload in HEADLINES
    ]
    return {
        "density": table(["Workload", *DENSITY], headlines),
        "comparison": table(
            ["Platform", *DENSITY], [density_row(runs, a.title, compared(a)) for a in COMPARED]
        ),
        "speed": table(by_workload, rows(runs, TIMED, seconds, "{:.1f}")),
        "instructions": table(by_workload, rows(runs, COUNTED, hidden, "{:.2f}e9")),
    }


def fill(document, blocks):
    """Replace what stands between <!-- NAME --> and <!-- end -->."""
    text = document.read_text()
    for name, block in blocks.items():
        (old,) = re.findall(f"<!-- {name} -->\n.*?<!-- end -->", text, re.S)
        text = text.replace(old, f"<!-- {name} -->\n{block}<!-- end -->")
    document.write_text(text)
