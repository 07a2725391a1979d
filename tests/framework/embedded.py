"""A node that is the embedded platform, with the udev, journal and services of a server."""

import base64
import socket
import subprocess

from framework.checkout import QEMU, ROOT, tuning_params
from framework.node import Node
from framework.zerosim import MIB, PATIENCE

CPU = "max,phys-bits={},la57=off,erms=off,fsrm=off"
MACHINE = "q35,smm=off,hpet=off,sata=off,smbus=off,i8042=off,vmport=off"
PARAMS = (
    "root=/dev/vda init=/usr/local/sbin/test-init.sh console=ttyS0 quiet panic=-1 oops=panic "
    "sysctl.kernel.printk=5"
    " mitigations=off tsc=reliable no_timer_check"
)


def quoted(path):
    return str(path).replace(",", ",,")


class EmbeddedNode(Node):
    """`spec` is a table of nodes.toml. It may add `address_bits`, `cpus`, `nodes` and `params`.

    With `keeps_state`, the queue, the targets' results and alice's home outlast a boot.
    """

    def __init__(self, spec, kernel, root, lib, folder, tuning=None):
        self.console = folder / "console.log"
        tuning = tuning or tuning_params()
        params = [PARAMS, tuning, f"settings={spec['settings']}", spec.get("params", "")]
        params += ["keeps_state=1"] if spec.get("keeps_state") else []
        self.args = [
            *("setpriv", "--pdeathsig", "KILL"),
            *(QEMU, "-nodefaults", "-no-reboot", "-display", "none"),
            *("-accel", "tcg", "-cpu", CPU.format(spec.get("address_bits", 46))),
            *("-machine", MACHINE, "-m", str(spec["memory"]), "-device", "virtio-rng-pci"),
            *("-chardev", f"file,id=log,append=on,path={quoted(self.console)}"),
            *("-serial", "chardev:log", "-device", "virtio-serial-pci"),
        ]
        self.args += ["-smp", str(spec.get("cpus", 1))]
        for node in range(spec.get("nodes", 0)):
            size = spec["memory"] // spec["nodes"]
            self.args += ["-object", f"memory-backend-ram,id=ram{node},size={size}M"]
            self.args += ["-numa", f"node,memdev=ram{node}"]
        if spec["exact"]:
            self.args += ["-icount", "shift=0"]
        params.append(f"tsc_early_khz={1_000_000 if spec['exact'] else tsc_khz(lib)}")
        self.args += ["-kernel", kernel, "-append", " ".join(params)]

        self.add_disk("root", root, "readonly=on")
        for name, size in spec["disks"].items():
            with (folder / name).open("wb") as disk:
                disk.truncate(size * MIB)
            self.add_disk(name, folder / name, "cache=unsafe,discard=unmap")
        modules = kernel.parent / "lib/modules"
        (folder / "empty").mkdir()
        self.add_share("0sim", lib)
        self.add_share("modules", modules if modules.exists() else folder / "empty")
        self.add_share("settings", ROOT / "tests/appliance/settings")
        if spec.get("keeps_state"):
            self.state = folder / "state"
            self.state.mkdir()
            self.add_share("state", self.state, "security_model=mapped-file")

    def add_disk(self, name, path, options):
        self.args += ["-drive", f"if=none,id={name},format=raw,{options},file={quoted(path)}"]
        self.args += ["-device", f"virtio-blk-pci,drive={name},serial={name}"]

    def add_share(self, tag, path, access="security_model=none,readonly=on"):
        options = f"id=share-{tag},{access},path={quoted(path)}"
        self.args += ["-fsdev", f"local,{options}"]
        self.args += ["-device", f"virtio-9p-pci,fsdev=share-{tag},mount_tag={tag}"]

    def start(self):
        ours, theirs = socket.socketpair()
        port = ["-chardev", f"socket,id=shell,fd={theirs.fileno()}"]
        port += ["-device", "virtserialport,chardev=shell,name=test-shell"]
        with ours, theirs:
            self.qemu = subprocess.Popen(
                [*self.args, *port], stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
            ours.settimeout(PATIENCE)
            self.shell = ours.makefile("rwb")
        assert self.receive() == b"ready"
        self.wait_for_boot()

    def stop(self):
        self.qemu.kill()
        self.qemu.wait()
        self.shell.close()

    def send(self, command):
        self.shell.write(base64.b64encode(command.encode()) + b"\n")
        self.shell.flush()

    def receive(self):
        line = self.shell.readline()
        assert line, "the node died:\n" + self.console.read_text(errors="replace")[-4000:]
        return line.rstrip(b"\n")

    def execute(self, command):
        self.send(command)
        status, output = self.receive().split(b" ")
        return int(status), base64.b64decode(output).decode(errors="replace")

    def reboot(self):
        self.send("systemctl reboot")
        assert self.qemu.wait(PATIENCE) == 0
        self.stop()
        self.start()

    def lose_power(self):
        self.stop()
        self.start()

    def rebuild(self, settings):
        self.succeed(f"cp /srv/settings/{settings}.toml /etc/0sim/platform.toml")
        return self.run("systemctl restart zerosim-swap zerosim-targets")[0] == 0


def tsc_khz(lib):
    """An emulated CPU has this machine's TSC, but is too often late to calibrate it."""
    command = [lib / "../../bin/0sim", "run", "--dry-run", "--engine", "tcg"]
    plan = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(plan.split("tsc_early_khz=")[1].split("'")[0])
