"""`0sim report` and `0sim export`, on results with chosen figures."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

from framework.results import write_result
from framework.zerosim import GIB

FILL = "filled_bytes,elapsed_ns,latency_ns,time_ns\n100,7,7,1\n200,1500000007,1500000000,2\n"
BUDDYINFO = (
    "time_ns,node,zone,order0,order1\n"
    "1,0,DMA32,1,2\n1,0,Normal,3,4\n1,1,Normal,10,20\n2,0,Normal,5,6\n"
)
TOUCH = "filled_bytes,elapsed_ns\n8192,100\n20480,700\n"
HOSTILE = "</text></svg><script>alert(1)</script><img src=x>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def report(zerosim):
    page = zerosim.cwd / zerosim.output("report", "all").strip()
    plots = sorted(page.parent.glob("*.svg"))
    assert all(ElementTree.parse(plot).getroot().tag.endswith("svg") for plot in plots)
    return Page(page), [plot.stem.split("-", 2)[2] for plot in plots]


def test_each_kind_of_figure_gets_its_plot_and_only_steep_growth_a_flag(zerosim):
    for size in [1, 2, 4]:
        metrics = {"boot_ns": 1000 * size**2, "init_ns": 1000 * size}
        samples = {"touch": FILL} | ({"buddyinfo": BUDDYINFO} if size == 1 else {})
        write_result(zerosim.cwd / f"all/{size}", metrics, memory=size * GIB, samples=samples)
    page, plots = report(zerosim)
    assert plots == [
        "touch-latency-against-memory-filled",
        "touch-tail-distribution",
        "fragmentation-over-time-memory-1g",
        "boot-ns-against-size",
        "init-ns-against-size",
    ]
    assert "boot_ns is worse than linear" in page.text
    assert "init_ns is worse" not in page.text


def test_the_page_loads_nothing_and_a_targets_words_stay_text(zerosim):
    for number, kernel in enumerate([HOSTILE, "plain"]):
        words = {"message": HOSTILE, "clock": {"doubts": [HOSTILE]}, "kernel": kernel}
        folder = zerosim.cwd / f"all/<img src={number}>"
        write_result(folder, {"n": number, HOSTILE: 1}, samples={"<img src=y>": FILL}, **words)
    page, plots = report(zerosim)
    assert len(plots) == 3
    assert not {"script", "img", "link", "iframe"} & page.tags
    assert not {"src", "href"} & page.attributes
    assert HOSTILE in page.text


def test_damaged_samples_are_named_and_the_rest_is_plotted(zerosim):
    write_result(zerosim.cwd / "all/good", samples={"touch": FILL})
    write_result(zerosim.cwd / "all/bad", samples={"touch": FILL + "1,2,x,3\n"})
    (write_result(zerosim.cwd / "all/cut") / "result.json").write_text("{")
    page, plots = report(zerosim)
    assert "Left out bad/touch.csv: line 4: latency_ns is no number" in page.text
    assert "Left out cut: its result.json is damaged" in page.text
    assert "touch-tail-distribution" in plots


def test_a_report_replaces_an_earlier_one_but_not_a_page_of_the_commands(zerosim):
    result = write_result(zerosim.cwd / "all")
    report(zerosim)
    report(zerosim)
    (result / "report/index.html").write_text("mine")
    assert "is not a report of 0sim's" in zerosim.refusal("report", "all")
    assert (result / "report/index.html").read_text() == "mine"


def test_a_short_last_step_is_neither_plotted_nor_exported(zerosim):
    def made_of(name, samples):
        result = write_result(zerosim.cwd / name / "run", samples={"memcached": samples})
        for command in ["report", "export"]:
            zerosim.output(command, result)
        files = [*sorted(result.glob("report/*.svg")), *result.glob("export/*.out")]
        return [path.read_text() for path in files]

    whole = made_of("whole", FILL)
    assert len(whole) == 3
    assert made_of("short", FILL + "210,1500000008,1,3\n") == whole
    assert made_of("quick", FILL + "300,1500000008,1,3\n") != whole


def test_the_export_has_the_originals_lines(zerosim):
    metrics = {"tsc_khz": 2_000_000, "elapsed_ns": 700}
    local = "latency_cycles,latency_ns\n30,15\n"
    for name, samples in [
        ("a: 1", {"memcached": FILL, "buddyinfo": BUDDYINFO}),
        ("b", {"touch": TOUCH, "local": local}),
        ("c", {"rdtsc": "tsc,gap_cycles\n1000,20\n1100,20\n"}),
    ]:
        write_result(zerosim.cwd / "all" / name, metrics, memory=4 * GIB, samples=samples)
    folder = zerosim.cwd / zerosim.output("export", "--format", "0sim", "all").strip()
    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert files["a--1.out"] == (
        "DONE 0 Duration { secs: 0, nanos: 7 } 0\n"
        "DONE 100 Duration { secs: 1, nanos: 500000000 } 0\n"
    )
    zones = [line.split()[3:] for line in files["a--1.buddyinfo.out"].splitlines()]
    assert zones[:3] == [["DMA", "0", "0"], ["DMA32", "1", "2"], ["Normal", "13", "24"]]
    assert len(zones) == 6
    # A line for each page, at the 3.5 GHz that one script assumes.
    assert files["b.out"] == "First:  0\nLast:  2450\n175\n350\n1050\n1750\n2450\n"
    assert [json.loads(files[f"{name}.params"])["tsc_khz"] for name in "bc"] == [3.5e6, 2e6]
    assert (files["b.local"], files["c.out"]) == ("30\n", "1000\n1100\n")
    assert files["c.time"] == "Start VM: 10s\nWorkload: 20s\n"
    assert json.loads(files["c.params"])["vm_size"] == 4
    assert "dmesg (Guest)\n=====\nLinux version" in files["c.sim"]
