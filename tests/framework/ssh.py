"""A node that is an image as users get it: booted by its firmware, and reached by SSH alone."""

import shlex
import subprocess

from framework.checkout import QEMU
from framework.embedded import CPU, quoted
from framework.node import Node
from framework.ports import free_port
from framework.zerosim import PATIENCE


class SshNode(Node):
    """An ISO is in a drive, and any other image is a virtio disk. `firmware` is None for a BIOS."""

    def __init__(self, image, key, firmware, folder):
        self.console, self.port, self.key = folder / "console.log", free_port(), folder / "key"
        # ssh refuses a key that others can read.
        self.key.touch(0o600)
        self.key.write_text(key.read_text())
        self.known_hosts = folder / "known_hosts"
        medium = "media=cdrom" if image.suffix == ".iso" else "if=virtio,snapshot=on"
        self.args = [
            *("setpriv", "--pdeathsig", "KILL"),
            *(QEMU, "-nodefaults", "-no-reboot", "-display", "none", "-machine", "q35"),
            *("-accel", "tcg", "-cpu", CPU.format(46), "-m", "3G", "-device", "virtio-rng-pci"),
            *(("-bios", firmware) if firmware else ()),
            *("-chardev", f"file,id=log,path={quoted(self.console)}", "-serial", "chardev:log"),
            *("-drive", f"format=raw,{medium},file={quoted(image)}"),
            *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        ]

    def __enter__(self):
        self.console.touch()
        self.qemu = subprocess.Popen(self.args, stdin=subprocess.DEVNULL)
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()

    def shown(self):
        """What the serial console has shown so far."""
        text = self.console.read_text(errors="replace")
        assert self.qemu.poll() is None, "the node died:\n" + text[-4000:]
        return text

    def ssh(self, *args):
        options = ["BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=accept-new"]
        options += ["HostKeyAlgorithms=ssh-ed25519", f"UserKnownHostsFile={self.known_hosts}"]
        command = ["ssh", "-F", "none", "-p", str(self.port), *(f"-o{each}" for each in options)]
        return subprocess.run(
            [*command, "root@127.0.0.1", *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def execute(self, command):
        done = self.ssh("-i", self.key, "bash", "-euo", "pipefail", "-c", shlex.quote(command))
        return done.returncode, done.stdout
