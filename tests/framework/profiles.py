"""A program with known counts, and the stacks of a profile."""

import json
import subprocess
from collections import Counter

from framework.checkout import ROOT


def build_shares(path, *flags):
    source = ROOT / "tests/behaviour/shares.c"
    subprocess.run(["cc", "-O2", "-Wall", "-Werror", *flags, "-o", path, source], check=True)
    return path


def forecasts(text):
    """What `0sim scale --format json` prints: an object for each set of runs."""
    return json.loads("[" + text.replace("}\n\n{", "},{") + "]")


def stacks(result, *through):
    """The nanoseconds of each stack that has all of these frames."""
    lines = (line.rsplit(" ", 1) for line in (result / "profile.folded").read_text().splitlines())
    every = {tuple(stack.split(";")): int(ns) for stack, ns in lines}
    return {stack: ns for stack, ns in every.items() if set(through) <= set(stack)}


def shares(result, *through):
    """Each innermost frame's percentage of those stacks."""
    own = Counter()
    for stack, ns in stacks(result, *through).items():
        own[stack[-1]] += ns
    return Counter({frame: 100 * ns / own.total() for frame, ns in own.items()})
