"""An appliance under test. tests/appliance asks no more of one than this."""

import json
import shlex
import time

from framework.zerosim import PATIENCE


class Node:
    """A subclass supplies execute(), reboot() and rebuild()."""

    def execute(self, command):
        """Run a line of bash as root. Return its status and standard output."""
        raise NotImplementedError

    def reboot(self):
        """Shut down cleanly, and come back with the first settings."""
        raise NotImplementedError

    def rebuild(self, settings):
        """Switch to other settings. Return whether every unit took them."""
        raise NotImplementedError

    def run(self, command, user=None):
        """The status, and both outputs. A user starts in a new folder."""
        if user:
            script = shlex.quote(f'cd "$(mktemp -d /tmp/XXXXXX)"; {command}')
            ids = f"--reuid={user} --regid=$(id -g {user}) --init-groups"
            command = f"setpriv {ids} bash -euo pipefail -c {script}"
        return self.execute(f"({command}\n) 2>&1")

    def succeed(self, command, user=None):
        status, output = self.run(command, user)
        assert status == 0, f"{command}\n{output}"
        return output.strip()

    def fail(self, command, user=None):
        status, output = self.run(command, user)
        assert status != 0, f"{command}\n{output}"
        return output.strip()

    def read_json(self, path):
        return json.loads(self.succeed(f"cat {shlex.quote(path)}"))

    def wait_for(self, condition):
        """Return the first true value. Asking costs an emulated node time, so ask seldom."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(2)
        return value

    def wait_for_boot(self):
        status, state = self.run("systemctl is-system-running --wait")
        assert status == 0, state + self.run("systemctl status --failed --no-pager")[1]

    def unit(self, name, field):
        return self.succeed(f"systemctl show --value --property={field} {name}")

    def log(self, unit):
        return self.succeed(f"journalctl --sync; journalctl --output=cat --lines=20 --unit={unit}")

    def status(self):
        return json.loads(self.succeed("0sim status --json"))

    def targets(self):
        return {target["name"]: target for target in self.status()["targets"]}

    def wait_for_target(self, name):
        def running():
            target = self.targets()[name]
            assert target["pid"], self.log(f"zerosim-target@{name}")
            return target["state"] == "running" and target

        return self.wait_for(running)

    def kernel_complaints(self):
        return [line for line in self.succeed("dmesg").splitlines() if "Call Trace:" in line]
