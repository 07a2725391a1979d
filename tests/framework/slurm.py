"""A Slurm cluster of one node, on loopback, with a key and a munge daemon of its own."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from framework.ports import free_port
from framework.zerosim import wait_until

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


class Cluster(contextlib.ExitStack):
    """Points `env` at itself."""

    def __init__(self, env):
        super().__init__()
        self.env = env

    def __enter__(self):
        try:
            self.start(Path(self.enter_context(tempfile.TemporaryDirectory())))
        except BaseException:
            self.close()
            raise
        return self

    def start(self, folder):
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")
        host, ports = socket.gethostname().split(".")[0], [free_port(), free_port()]
        text = SETTINGS.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        (folder / "slurm.conf").write_text(text)
        # Neither of these makes a cgroup. Only the first is in Debian 12's Slurm.
        is_old = self.call("sinfo", "--version").split()[1] < "24.05"
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={'cgroup/v1' if is_old else 'disabled'}")
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))

        files = [f"--{name}-file={folder}/{name}" for name in ["key", "pid", "seed"]]
        self.daemon("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_until((folder / "munge").exists)
        daemons = [self.daemon("slurmctld", "-D"), self.daemon("slurmd", "-D")]

        def is_up():
            assert all(daemon.poll() is None for daemon in daemons)
            return self.call("sinfo", "--noheader", "--format=%T") == "idle"

        wait_until(is_up, interval=1)

    def daemon(self, name, *args):
        process = self.enter_context(subprocess.Popen([f"/usr/sbin/{name}", *args], env=self.env))
        self.callback(process.terminate)
        return process

    def call(self, *command):
        return subprocess.check_output(command, env=self.env, text=True).strip()
