//! Builds the command line of the QEMU that runs an embedded platform.

use std::os::fd::RawFd;

use zerosim_model::settings::{Engine, Platform, Swap};
use zerosim_sys::install::{Install, InstallError};
use zerosim_sys::qemu::CommandLine;

use super::{FEW_DEVICES, ICOUNT, MACHINE, OUTER_SUBNET, emulated_cpu};

/// The descriptor of the session's socket, or for a lasting platform of the socket that QMP listens
/// on.
pub const SOCKET_FD: RawFd = 100;
pub const LOG_FD: RawFd = 101;
pub const DISK_FD: RawFd = 102;

pub const DISK_ID: &str = "swap";
/// The most virtio-serial ports of a lasting platform. It uses one for each target, and one for
/// each command that asks it something.
pub const PORTS: usize = 32;

const KERNEL_PARAMS: &str = include_str!("../../../../tuning/kernel-params");

/// Builds the command line. A lasting platform always has a network card, as a later target may
/// need it. Its cable is plugged in only while one does.
pub fn command_line(
    platform: &Platform,
    swap: Swap,
    install: &Install,
    network: bool,
) -> Result<CommandLine, InstallError> {
    let network = network || platform.name.is_some();
    let mut qemu = CommandLine::bare();
    if platform.engine.is_emulated() {
        qemu.option("-accel", "tcg").option("-cpu", emulated_cpu(platform.address_bits));
    } else {
        qemu.option("-accel", "kvm").option("-cpu", "host,host-phys-bits=on");
    }
    if platform.engine == Engine::Exact {
        qemu.option("-icount", ICOUNT);
    }
    // Nothing on the disk outlives the run, so it need never be flushed. With `werror=report`, a
    // write to a full file system fails and the page is kept. By default, QEMU would pause
    // silently.
    let disk = format!(
        "if=virtio,id={DISK_ID},format=raw,cache=unsafe,discard=unmap,werror=report,\
         file=/dev/fd/{DISK_FD}"
    );
    qemu.option("-machine", format!("{MACHINE},{FEW_DEVICES}"))
        .option("-m", format!("{}B", platform.memory))
        .option("-smp", (platform.cpus + u32::from(shuns_first_cpu(platform))).to_string())
        .option("-kernel", install.platform_kernel()?)
        .option("-append", kernel_params(platform, swap, network))
        .option("-chardev", format!("file,id=log,append=on,path=/dev/fd/{LOG_FD}"))
        .option("-serial", "chardev:log")
        .option_with_path(
            "-drive",
            "if=virtio,format=raw,readonly=on,file=",
            &install.platform_root()?,
        )
        .option("-drive", disk)
        .option("-device", "virtio-rng-pci");
    if let Some(initrd) = install.platform_initrd() {
        qemu.option("-initrd", initrd);
    }
    if platform.name.is_some() {
        qemu.option("-device", format!("virtio-serial-pci,max_ports={PORTS}"))
            .listener("qmp", SOCKET_FD)
            .option("-mon", "chardev=qmp,mode=control");
    } else {
        qemu.ports(&[("zerosim.session", SOCKET_FD)]);
    }
    if network {
        qemu.network(OUTER_SUBNET);
    }
    Ok(qemu)
}

/// Whether the platform gets one extra CPU and runs no program on its first, to avoid a QEMU bug.
///
/// Whenever an emulated CPU loads its FPU's state, QEMU rewrites a word of the first CPU's state,
/// with no lock. That word also says whether nested paging and interrupts are on, so a VM entry or
/// exit on that CPU can be half undone.
fn shuns_first_cpu(platform: &Platform) -> bool {
    platform.engine.is_emulated() && platform.cpus > 1
}

fn kernel_params(platform: &Platform, swap: Swap, network: bool) -> String {
    let mut params = String::from("root=/dev/vda console=ttyS0 panic=-1 oops=panic");
    params.extend(KERNEL_PARAMS.lines().filter(|l| !l.starts_with('#')).flat_map(|l| [" ", l]));
    params += &format!(" systemd.show_status=no systemd.setenv=ZEROSIM_SWAP_SIZE={}B", swap.volume);
    if platform.shadow_paging {
        // The MMIO cache marks its entries with address bits that the platform's CPU lacks.
        params += " kvm_amd.npt=0 kvm_intel.ept=0 kvm.mmio_caching=0";
    }
    if network {
        params += &format!(" ip=10.0.{0}.15::10.0.{0}.2:255.255.255.0::eth0:off", OUTER_SUBNET);
        // The cable may be unplugged.
        params += " carrier_timeout=0";
    }
    if platform.engine.is_emulated() {
        // An emulator does not speculate, and has one TSC for all its CPUs. But it is often late,
        // which spoils the kernel's calibration of that TSC and its checks against other clocks.
        params += " mitigations=off tsc=reliable no_timer_check";
        params += &format!(" tsc_early_khz={}", platform.tsc_khz);
    }
    if shuns_first_cpu(platform) {
        params += &format!(" systemd.cpu_affinity=1-{0} irqaffinity=1-{0}", platform.cpus);
    }
    format!("{params} {}", platform.append).trim_end().into()
}
