"""Runs a file of tests/appliance inside the NixOS test driver, with its machine as the node."""

import pytest

from framework.checkout import ROOT
from framework.node import Node
from framework.zerosim import PATIENCE


class NixosNode(Node):
    def __init__(self, machine):
        self.machine = machine

    def execute(self, command):
        return self.machine.execute(command, timeout=PATIENCE)

    def reboot(self):
        self.machine.shutdown()
        self.machine.start()
        self.wait_for_boot()

    def rebuild(self, settings):
        switch = f"/run/booted-system/specialisation/{settings}/bin/switch-to-configuration"
        return self.run(f"{switch} test")[0] == 0

    def pytest_configure(self, config):
        config.given_node = self


def run(machine, name):
    machine.start()
    node = NixosNode(machine)
    node.wait_for_boot()
    options = ["--verbose", "--capture=no", "-p", "no:cacheprovider"]
    status = pytest.main([*options, str(ROOT / f"tests/appliance/test_{name}.py")], plugins=[node])
    assert status == pytest.ExitCode.OK, f"pytest ended with {status!r}"
