"""Real test suites and servers give in a target what they give with no platform under it."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from framework.zerosim import ALONE, Zerosim

pytestmark = pytest.mark.soak
# The window is small, so that the programs' memory leaves and comes back.
ARMS = {"target": ("--window", "128M", "--append", "quiet"), "truth": ALONE}
# Each argument is a name and a command. A status of 137 is one that has run out of its time.
EACH = r"""
mkdir /tmp/scratch && cd /tmp/scratch && export TMPDIR=$PWD
for line; do
    set -- $line; name=$1; shift
    timeout -s KILL "$SECONDS_EACH" sh -c "$*" >"$ZEROSIM_OUT/$name.log" 2>&1 </dev/null
    echo "$name: $?"
done
"""
PGBENCH = """
export PATH=$1:$PATH PGDATA=/tmp/data PGHOST=/tmp PGDATABASE=postgres
cd /tmp
initdb --no-sync --locale=C >&2
pg_ctl --wait --options='-k /tmp -c listen_addresses= -c shared_buffers=32MB' start >&2
pgbench --initialize >&2
pgbench --client=2 --transactions=200 --random-seed=1 | grep 'number of'
psql --no-align --tuples-only --command='select sum(abalance) from pgbench_accounts'
"""


@pytest.fixture
def both(program, tmp_path):
    """Runs a command in each arm, side by side, and returns the two runs."""

    def run(arm, args, env):
        (tmp_path / arm).mkdir()
        with Zerosim(program, tmp_path / arm) as zerosim:
            zerosim.env = {**zerosim.env, "TMPDIR": "/var/tmp", **env}
            return zerosim.run("-m", "384M", *ARMS[arm], *args, timeout=3 * 3600).ok()

    def in_both(*args, **env):
        with ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda arm: run(arm, args, env), ARMS))
        for arm, done in zip(ARMS, runs, strict=True):
            print(arm, done.result["time"], done.stdout.decode().splitlines())
        return runs

    return in_both


def test_ltps_mm_tests(both):
    if not (ltp := os.environ.get("ZEROSIM_TEST_LTP")):
        pytest.skip("set ZEROSIM_TEST_LTP to the folder that LTP is installed in")
    lines = re.findall(r"^\w.*", Path(ltp, "runtest/mm").read_text(), re.MULTILINE)
    env = {"LTPROOT": ltp, "PATH": f"{ltp}/testcases/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    env |= {"LTP_RUNTIME_MUL": "0.01", "KCONFIG_SKIP_CHECK": "1"}
    env |= {"SECONDS_EACH": os.environ.get("ZEROSIM_TEST_LTP_SECONDS", "60")}
    target, truth = (run.metrics for run in both("--", "sh", "-c", EACH, "sh", *lines, **env))
    assert target == truth
    assert list(target.values()).count(0) > len(lines) / 2


def test_stress_ngs_vm_stressors(both):
    names = (
        subprocess.check_output(["stress-ng", "--class", "vm?"], text=True).split(":")[-1].split()
    )
    lines = [f"{n} stress-ng --{n} 1 --{n}-ops 3 --timeout 1 --verify" for n in names]
    runs = both("--", "sh", "-c", EACH, "sh", *lines, SECONDS_EACH="30")
    target, truth = (run.metrics for run in runs)
    assert target == truth
    # docs/machines.md says why these do not pass.
    failed = {name for name, status in target.items() if status}
    assert failed <= {"madvise", "mlockmany", "swap", "tmpfs", "watchdog"}


def test_pgbench_against_postgresql(both):
    if not (programs := max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)):
        pytest.skip("PostgreSQL is not installed")
    # It refuses to run as root.
    user = ["--user", "--"] if os.geteuid() else ["--", "runuser", "-u", "nobody", "--"]
    target, truth = both(*user, "sh", "-ec", PGBENCH, "sh", programs, TMPDIR="/tmp")
    assert target.stdout == truth.stdout
    assert b"actually processed: 400/400" in target.stdout
