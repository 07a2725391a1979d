"""Counts that repeat from run to run, taken on an appliance whose CPU counts instructions."""

import contextlib
import json

from framework.embedded import EmbeddedNode
from framework.zerosim import GIB

NODE = {"settings": "diskless", "memory": 1024, "exact": True, "disks": {}}
# Where a kernel lands changes what its boot leaves in memory.
COMMON = "--window 64M --append 'quiet nokaslr' --quiet"
FILL = "0sim-workload memcached:size=512M"
WORKLOADS = {
    "touch": "-m 4G --workload touch:size=3G",
    "memcached": "-m 2G --workload memcached:size=1G",
    "refill": f"-m 1G -- sh -c '{FILL} >/dev/null; {FILL}'",
}
HELD = "-m 32G --workload hog:size=256M,write=counter,hold=forever"
BYTES = {"pool": ["Zswap"], "page tables": ["PageTables", "SecPageTables"], "slab": ["SUnreclaim"]}
TOLERANCE = 0.02


def instructions_per_gib(node, options):
    script = f"0sim run --out out {COMMON} {options} >/dev/null; cat out/result.json"
    metrics = json.loads(node.succeed(script, "alice"))["metrics"]
    return metrics["elapsed_ns"] * GIB // metrics["filled_bytes"]


def meminfo(node):
    lines = node.succeed("sync; echo 3 >/proc/sys/vm/drop_caches; cat /proc/meminfo").splitlines()
    return {name[:-1]: int(kib) << 10 for name, kib, *_ in map(str.split, lines)}


def bytes_held(node):
    """By the whole platform, once a target has booted, has written its data and has gone idle."""
    wait = "until grep -qs filled_bytes out/stdout; do 0sim status | grep -q ^held; sleep 1; done"
    node.succeed(f"0sim run --out out --detach --name held {COMMON} {HELD}; {wait}", "alice")
    fields = meminfo(node)
    node.succeed("0sim stop held")
    return {f"bytes of {name}": sum(fields[part] for part in BYTES[name]) for name in BYTES}


@contextlib.contextmanager
def appliance(build, tuning, folder):
    lib = build / "lib/0sim"
    kernel, root = lib / "platform/bzImage", build / "node/root.squashfs"
    node = EmbeddedNode(NODE, kernel, root, lib, folder, tuning)
    try:
        node.start()
        yield node
    finally:
        node.stop()


def measure(build, tuning, folder):
    """Every count, by its name. Less is better."""
    with appliance(build, tuning, folder) as node:
        counts = bytes_held(node)
        for name, options in WORKLOADS.items():
            own = instructions_per_gib(node, options)
            total = instructions_per_gib(node, f"--clock host {options}")
            assert total > own, "the host's clock hides nothing"
            counts[f"{name}: target instructions a GiB"] = own
            counts[f"{name}: hidden instructions a GiB"] = total - own
    return counts


def losses(base, new):
    return [name for name in base if new[name] > base[name] * (1 + TOLERANCE)]


def table(base, new):
    def row(name):
        change = new[name] / base[name] - 1
        return f"{name:38}{base[name]:>15,}{new[name]:>15,}{change:>+9.2%}"

    return "\n".join([f"{'':38}{'base':>15}{'checkout':>15}", *map(row, base)])
