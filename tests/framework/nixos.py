"""Runs a file of tests/appliance inside the NixOS test driver, with its machine as the node."""

import select

import pytest

from framework.checkout import ROOT
from framework.node import Node
from framework.zerosim import PATIENCE


class NixosNode(Node):
    def __init__(self, machine):
        self.machine = machine

    def start(self):
        self.machine.start()
        # The driver allows its shell five minutes to answer, and an emulated boot may take more.
        select.select([self.machine.shell], [], [], PATIENCE)
        self.wait_for_boot()

    def execute(self, command):
        # Otherwise its input is the terminal that the driver's next command arrives on.
        return self.machine.execute(f"exec </dev/null; {command}", timeout=PATIENCE)

    def reboot(self):
        self.machine.shutdown()
        self.start()

    def rebuild(self, settings):
        switch = f"/run/booted-system/specialisation/{settings}/bin/switch-to-configuration"
        return self.run(f"{switch} test")[0] == 0

    def pytest_configure(self, config):
        config.given_node = self


def run(machine, name, *, soak):
    node = NixosNode(machine)
    node.start()
    options = ["--verbose", "--capture=no", "-p", "no:cacheprovider"]
    options += ["-m", "soak"] if soak else []
    status = pytest.main([*options, str(ROOT / f"tests/appliance/test_{name}.py")], plugins=[node])
    assert status == pytest.ExitCode.OK, f"pytest ended with {status!r}"
