"""A user's own queue. tests/appliance has the one that is a service."""

import json
import os
import signal

from framework.results import attempts, cells, outcomes, quick_sweep
from framework.zerosim import wait_until


def states(zerosim):
    return [sweep["state"] for sweep in json.loads(zerosim.output("queue", "--json"))["sweeps"]]


def test_sweeps_take_turns_and_outlast_their_worker(zerosim):
    endless, first = quick_sweep(zerosim, "command = 'while :; do :; done'", "endless")
    brief, second = quick_sweep(zerosim, "command = 'true'\ntimeout = '10ms'", "brief")
    numbers = [zerosim.output("sweep", "--queue", file) for file in [endless, brief, brief]]
    assert numbers == ["1\n", "2\n", "2\n"]
    zerosim.wait_for_qemu()
    assert states(zerosim) == ["running", "waiting"]

    while pids := zerosim.processes():
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not set(pids) & set(zerosim.processes()))
    assert "run 0sim queue resume" in zerosim.call("queue").stderr.decode()
    zerosim.output("queue", "resume")
    zerosim.wait_for_qemu()
    assert len(attempts(first)) == 1

    zerosim.output("queue", "cancel", "1")
    wait_until(lambda: not zerosim.processes())
    assert (states(zerosim), outcomes(second)) == (["cancelled", "done"], ["timeout"])
    assert "no sweep with the number 1 is waiting" in zerosim.refusal("queue", "cancel", "1")


def test_a_sweep_gets_its_users_umask_and_nothing_of_the_workers_environment(zerosim):
    file, sweep = quick_sweep(zerosim, "command = 'env >$ZEROSIM_OUT/env'")
    endless, _ = quick_sweep(zerosim, "command = 'while :; do :; done'", "endless")
    zerosim.wrapper = ["sh", "-c", 'umask 000; TOKEN=secret PATH=/secret:$PATH exec "$0" "$@"']
    zerosim.output("sweep", "--queue", endless)
    zerosim.wait_for_qemu()
    zerosim.wrapper = ["sh", "-c", 'umask 077; exec "$0" "$@"']
    zerosim.output("sweep", "--queue", file)
    zerosim.output("queue", "cancel", "1")
    wait_until(lambda: not zerosim.processes())

    seen = (cells(sweep)[0] / "env").read_text()
    assert ("secret" in seen, f"TMPDIR={zerosim.scratch}\n" in seen) == (False, True)
    assert [path for path in sweep.rglob("*") if path.stat().st_mode & 0o077] == []
