"""Boot kernel-0sim with one static program as its init, and return the console.

There is no userland, so a boot takes seconds. The program prints what it finds and then powers
the machine off with reboot(RB_POWER_OFF). QEMU emulates SVM, and Bochs emulates VMX.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from framework.checkout import QEMU, ROOT, from_make

UAPI = ROOT / "pkgs/kernel-0sim/src/include/uapi"
# A quiet console would hide a WARN, so it is quiet only until init starts.
CMDLINE = "console=ttyS0,115200 quiet sysctl.kernel.printk=5 panic=-1 mitigations=off"
# Bochs reports its model's TSC rate and not its own, and its APICv crashes a guest of stock KVM.
# A triple fault ends it, where any other reset would not.
BOCHS_CMDLINE = "tsc_early_khz=200000 kvm_intel.enable_apicv=0 reboot=triple"
BOCHSRC = """\
megs: {megs}
cpu: model=sapphire_rapids, exclude_features="{lacking}", ips=200000000, reset_on_triple_fault=0
clock: sync=none
romimage: file=bochs/BIOS-bochs-latest
vgaromimage: file=bochs/vgabios.bin
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
speaker: enabled=0
log: bochs.log
error: action=ignore
panic: action=fatal
"""


class BootError(Exception):
    """The machine did not power off by itself. The message ends with its console."""


def compile_static(sources, program, cflags=()):
    compiler = [os.environ.get("CC", "cc"), "-static", "-O2", "-Wall", "-Werror", "-s", "-I", UAPI]
    subprocess.run([*compiler, "-o", program, *sources, *cflags], check=True)


def build_init(sources, out_dir, cflags=(), programs=()) -> Path:
    """Link C or assembly sources into a static /init, and return an initramfs that holds it.

    The program can include kernel-0sim's own UAPI headers. It finds /dev, /proc and /sys empty,
    and mounts what it needs. Any other static `programs` go beside it.
    """
    root = Path(out_dir) / "root"
    folders = ["dev", "proc", "sys"]
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)

    compile_static(sources, root / "init", cflags)
    names = [Path(shutil.copy(program, root)).name for program in programs]

    initramfs = Path(out_dir) / "initramfs.cpio"
    with initramfs.open("wb") as archive:
        subprocess.run(
            ["cpio", "--create", "--format=newc", "--owner=0:0", "--quiet"],
            input="\n".join([*folders, "init", *names]).encode(),
            stdout=archive,
            cwd=root,
            check=True,
        )
    return initramfs


def kvm_modules(kernel):
    """kvm-amd and what it needs, in the order to load them."""
    (folder,) = (kernel.parent / "lib/modules").iterdir()
    line = re.search(r"^.*/kvm-amd\.ko:.*", (folder / "modules.dep").read_text(), re.MULTILINE)[0]
    return [folder / name for name in reversed(line.replace(":", "").split())]


def boot_qemu(
    kernel, initramfs, *, memory="256M", cpus=1, icount=False, append="", extra_args=(), timeout=120
) -> str:
    """Boot under TCG. With icount, an instruction takes one nanosecond and sleeps are skipped."""
    command = [
        *(QEMU, "-accel", "tcg", "-machine", "q35", "-nodefaults", "-no-reboot"),
        *("-cpu", "max,la57=off,-erms,-fsrm", "-smp", str(cpus), "-m", memory),
        *("-display", "none", "-serial", "stdio"),
        *("-kernel", kernel, "-append", f"{CMDLINE} {append}"),
        *(("-initrd", initramfs) if initramfs else ()),
        *(("-icount", "shift=0,sleep=off") if icount else ()),
        *extra_args,
    ]
    try:
        qemu = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired as expired:
        raise BootError(f"QEMU still ran after {timeout} s:\n{_text(expired.stdout)}") from None
    return _powered_off(_text(qemu.stdout), _text(qemu.stderr))


def boot_bochs(kernel, initramfs, *, megs=256, five_levels=False, append="", timeout=300) -> str:
    """Boot under Bochs, on one CPU. An instruction takes one TSC cycle and sleeps are skipped."""
    with tempfile.TemporaryDirectory(prefix="bochs-") as name:
        folder = Path(name)
        (folder / "bochs").symlink_to(from_make("bochs"))
        _build_iso(folder, kernel, initramfs, f"{CMDLINE} {BOCHS_CMDLINE} {append}")
        lacking = "" if five_levels else "la57"
        (folder / "bochsrc").write_text(BOCHSRC.format(megs=megs, lacking=lacking))
        (folder / "console.log").touch()
        (folder / "bochs.log").touch()

        command = ["setpriv", "--pdeathsig", "KILL", "bochs/bochs", "-q", "-f", "bochsrc"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(command, cwd=folder, timeout=timeout, check=False, **streams)
        log = _text((folder / "bochs.log").read_bytes()[-4000:])
        return _powered_off(_text((folder / "console.log").read_bytes()), log)


def _build_iso(folder, kernel, initramfs, cmdline):
    """Bochs cannot load a kernel itself, so write folder/boot.iso."""
    tree = folder / "iso"
    tree.mkdir()
    shutil.copyfile(kernel, tree / "kernel")
    shutil.copyfile(initramfs, tree / "initrd")
    shutil.copyfile("/usr/lib/ISOLINUX/isolinux.bin", tree / "isolinux.bin")
    shutil.copyfile("/usr/lib/syslinux/modules/bios/ldlinux.c32", tree / "ldlinux.c32")
    (tree / "isolinux.cfg").write_text(f"default kernel initrd=initrd {cmdline}\n")
    subprocess.run(
        [
            *("xorriso", "-as", "mkisofs", "-o", folder / "boot.iso", "-b", "isolinux.bin"),
            *("-no-emul-boot", "-boot-load-size", "4", "-boot-info-table", tree),
        ],
        capture_output=True,
        check=True,
    )


def _powered_off(console, emulator_log):
    if "reboot: Power down" not in console:
        raise BootError(f"The machine did not power off:\n{emulator_log}\n{console}")
    return console


def _text(output):
    return (output or b"").decode(errors="replace").replace("\r\n", "\n")
