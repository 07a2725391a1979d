"""Writes the tables and the plot of docs/benchmarks.md from whatever runs there are."""

import re
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from bench.arms import KEEPING, OURS, SPILLING, STOCK, WITHOUT_A_SAVING, WITHOUT_A_SHORTCUT
from bench.figures import HEADLINE_GIB, Hidden, cells_of, compared, headline, spilled
from framework.zerosim import MIB

WORKLOADS = ["touch", "memcached"]
HEADLINES = [(OURS, "touch"), (OURS, "idle"), (OURS, "memcached"), (SPILLING, "memcached")]
COMPARED = [OURS, *STOCK, *WITHOUT_A_SAVING]
COUNTED = [OURS, *WITHOUT_A_SHORTCUT, STOCK[0]]
NOT_RUN = "not run"
OUR_COLOUR, PART_COLOUR, STOCK_COLOUR = "#1f5fa8", "#8fb4dc", "#8c8c8c"


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def times(ratio):
    """Three digits at most: no run is more exact."""
    return f"{float(f'{ratio:.3g}'):,.0f}x"


def headline_row(runs, arm, workload):
    made = [growth for growth in headline(arm, workload) if runs.has(growth.cells)]
    name = f"`{workload}`" + ", spilling" * arm.spills
    if not made:
        return [name, *[NOT_RUN] * 4]
    densities = [growth.density(runs) for growth in made]
    peaks = [
        median(runs[cell]["platform_peak_bytes"] for cell in cells_of(made) if cell.gib == gib)
        for gib in HEADLINE_GIB
    ]
    each = ", ".join(map(times, sorted(densities)))
    return [name, *(f"{peak / MIB:.1f} MiB" for peak in peaks), times(median(densities)), each]


def density(runs, arm, workload):
    growth = compared(arm, workload)
    if runs.has(growth.cells) and not arm.spills:
        column = "platform_peak_bytes" if arm.has_zbit else "overhead_peak_bytes"
        return growth.density(runs, column)
    return None


def seconds(runs, arm, workload):
    growth = compared(arm, workload)
    return growth.seconds_per_gib(runs) if runs.has(growth.cells) else None


def hidden(runs, arm, workload):
    figure = Hidden(arm, workload)
    return figure.per_gib(runs) / 1e9 if runs.has(figure.cells) else None


def shown(value, form, absent=NOT_RUN):
    return absent if value is None else form(value)


def compared_row(runs, arm):
    absent = "spills" if arm.spills else NOT_RUN
    return [
        arm.title,
        *(shown(density(runs, arm, workload), times, absent) for workload in WORKLOADS),
        *(shown(seconds(runs, arm, workload), "{:.1f}".format) for workload in WORKLOADS),
    ]


def spilling_row(runs, arm):
    cell, columns = spilled(arm), ["platform_peak_bytes", "spilled_bytes"]
    sizes = (runs[cell][column] / MIB if runs.has([cell]) else None for column in columns)
    return [arm.title, *(shown(size, "{:.0f} MiB".format) for size in sizes)]


def tables(runs):
    sizes = [f"Peak at {gib} GiB" for gib in HEADLINE_GIB]
    measures = [f"{what}, `{name}`" for what in ["Density", "s/GiB"] for name in WORKLOADS]
    return {
        "density": table(
            ["Workload", *sizes, "Density", "Each run"],
            [headline_row(runs, *line) for line in HEADLINES],
        ),
        "comparison": table(["Platform", *measures], [compared_row(runs, arm) for arm in COMPARED]),
        "spilling": table(
            ["Platform", "Peak", "Spilled"],
            [spilling_row(runs, arm) for arm in [SPILLING, KEEPING]],
        ),
        "instructions": table(
            ["Platform", *(f"`{name}`" for name in WORKLOADS)],
            [
                [arm.title, *(shown(hidden(runs, arm, w), "{:.2f}e9".format) for w in WORKLOADS)]
                for arm in COUNTED
            ],
        ),
    }


def fill(document, blocks):
    """Replace what stands between <!-- NAME --> and <!-- end -->."""
    text = document.read_text()
    for name, block in blocks.items():
        (old,) = re.findall(f"<!-- {name} -->\n.*?<!-- end -->", text, re.S)
        text = text.replace(old, f"<!-- {name} -->\n{block}<!-- end -->")
    document.write_text(text)


def bars(axes, values, form):
    colours = [
        OUR_COLOUR if arm == OURS else STOCK_COLOUR if arm.is_stock else PART_COLOUR
        for arm in COMPARED
    ]
    drawn = axes.barh([arm.title for arm in COMPARED], [v or 0 for v in values], color=colours)
    axes.bar_label(drawn, [shown(value, form, "no figure") for value in values], padding=3)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_xticks([])
    axes.margins(x=0.25)


def plot(runs, path):
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True)
    measures = [(density, "density", times), (seconds, "seconds a GiB", "{:.1f}".format)]
    wanted = [(*measure, workload) for measure in measures for workload in WORKLOADS]
    for axes, (measure, title, form, workload) in zip(panels, wanted, strict=True):
        bars(axes, [measure(runs, arm, workload) for arm in COMPARED], form)
        axes.set_title(f"{workload}: {title}", loc="left", fontsize=10)
    panels[0].invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0sim"}):
        figure.savefig(path, metadata={"Date": None})
