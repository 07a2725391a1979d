//! The QEMU that runs an embedded platform.

use std::os::fd::RawFd;
use std::path::Path;

use zerosim_shared::agent::{MACHINE_TAG, RESULT_TAG};

use super::{ICOUNT, MACHINE, emulated_cpu};
use crate::install::Install;
use crate::limits::Refusal;
use crate::protocol::PORT;
use crate::qemu::CommandLine;
use crate::settings::{Engine, Platform, Swap};

pub const PORT_FD: RawFd = 100;
pub const LOG_FD: RawFd = 101;
pub const DISK_FD: RawFd = 102;

const KERNEL_PARAMS: &str = include_str!("../../tuning/kernel-params");

pub fn plan(
    platform: &Platform,
    swap: Swap,
    install: &Install,
    result: &Path,
) -> Result<CommandLine, Refusal> {
    let mut qemu = CommandLine::new();
    if platform.engine.is_emulated() {
        qemu.option("-accel", "tcg").option("-cpu", emulated_cpu());
    } else {
        qemu.option("-accel", "kvm").option("-cpu", "host,host-phys-bits=on");
    }
    if platform.engine == Engine::Exact {
        qemu.option("-icount", ICOUNT);
    }
    // Nothing on the disk outlives the run, so it need never be flushed.
    let disk = format!("if=virtio,format=raw,cache=unsafe,discard=unmap,file=/dev/fd/{DISK_FD}");
    qemu.option("-machine", MACHINE)
        .option("-m", format!("{}B", platform.memory))
        .option("-smp", platform.cpus.to_string())
        .option("-kernel", install.platform_kernel()?)
        .option("-append", kernel_params(platform, swap))
        .option("-chardev", format!("file,id=log,append=on,path=/dev/fd/{LOG_FD}"))
        .option("-serial", "chardev:log")
        .option_with_path(
            "-drive",
            "if=virtio,format=raw,readonly=on,file=",
            &install.platform_root()?,
        )
        .option("-drive", disk)
        .option("-device", "virtio-rng-pci")
        .port(PORT, PORT_FD)
        .share(MACHINE_TAG, Path::new("/"), false)
        .share(RESULT_TAG, result, true);
    Ok(qemu)
}

fn kernel_params(platform: &Platform, swap: Swap) -> String {
    let mut params = String::from("root=/dev/vda console=ttyS0 panic=-1 oops=panic");
    params.extend(KERNEL_PARAMS.lines().filter(|l| !l.starts_with('#')).flat_map(|l| [" ", l]));
    params += &format!(" systemd.show_status=no systemd.setenv=ZEROSIM_SWAP_SIZE={}B", swap.volume);
    if platform.engine.is_emulated() {
        // An emulator does not speculate, and has one TSC for all its CPUs. But it is often late,
        // which spoils the kernel's calibration of that TSC and its checks against other clocks.
        params += " mitigations=off tsc=reliable no_timer_check";
        params += &format!(" tsc_early_khz={}", platform.tsc_khz);
    }
    params
}
