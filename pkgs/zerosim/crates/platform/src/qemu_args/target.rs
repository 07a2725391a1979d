//! Builds the command line of the QEMU that runs a target.

use std::os::fd::RawFd;

use zerosim_model::settings::{Target, WIDE_ADDRESS_BITS};
use zerosim_shared::agent::{self, QUIET_LOGLEVEL};
use zerosim_shared::files;
use zerosim_sys::qemu::CommandLine;

use super::{FEW_DEVICES, ICOUNT, MACHINE, emulated_cpu, numa};

pub const PORT_FD: RawFd = 100;
pub const CONSOLE_FD: RawFd = 101;
pub const INITRAMFS_FD: RawFd = 102;
pub const GDB_FD: RawFd = 103;
pub const DISK_FD: RawFd = 104;
pub const FILES_FD: RawFd = 105;
pub const KERNEL_FD: RawFd = 106;
/// The file to which QEMU saves its devices, and from which it restores them.
pub const DEVICES_FD: RawFd = 107;
pub const MONITOR_FD: RawFd = 108;

/// What makes QEMU send a break on the console, after which Linux takes a byte for a SysRq key.
pub const BREAK: &[u8] = b"\x01b";

/// The most vCPUs without an IOMMU. More need APIC IDs of over 8 bits, which an interrupt can only
/// carry through one.
const XAPIC_CPUS: u32 = 255;

const CPU: [&str; 4] = [
    "host,host-phys-bits=on,tsc-deadline=on,x2apic=on",
    // A guest of the target's own would make the platform allocate 10 bytes for each page.
    "svm=off,vmx=off",
    // These features would show the target the platform's time.
    "pmu=off,kvm-steal-time=off,kvm-asyncpf=off,kvm-asyncpf-int=off,kvm-poll-control=off",
    // These features would make the target use other algorithms than a real machine does.
    "kvm-pv-unhalt=off,kvm-pv-tlb-flush=off,kvm-pv-sched-yield=off,kvm-pv-ipi=off",
];

/// The kernel parameters of every target. They make the TSC the only clock, and make a panic end
/// QEMU. Without `nopvspin`, a kernel that finds KVM but no PV unhalt falls back from queued
/// spinlocks to test-and-set.
const KERNEL_PARAMS: &str = "console=ttyS0 earlyprintk=ttyS0 panic=-1 tsc=reliable \
    clocksource=tsc pmtmr=0 nopvspin sysrq_always_enabled";

pub fn command_line(target: &Target) -> CommandLine {
    let mut qemu = CommandLine::bare();
    let cpu = if target.ground_truth {
        qemu.option("-accel", "tcg").option("-icount", ICOUNT);
        emulated_cpu(WIDE_ADDRESS_BITS) + ",svm=off"
    } else {
        let budget = target.shadow_tables.map(|bytes| format!(",kvm-shadow-mem={bytes}"));
        qemu.option("-accel", format!("kvm{}", budget.unwrap_or_default()));
        let wider = target.address_bits.map(|bits| format!(",host-phys-bits=off,phys-bits={bits}"));
        // While RDTSC exits, so do Intel's TPAUSE and UMWAIT, and KVM has no handler for those.
        let waits = if target.orders_reads { ",waitpkg=off" } else { "" };
        CPU.join(",") + waits + &wider.unwrap_or_default()
    };
    // Without TSC-deadline, Linux checks its APIC timer against the PIT.
    let pit = if target.ground_truth || target.hides("tsc-deadline") { "on" } else { "off" };
    let mut params = KERNEL_PARAMS.to_owned();
    if target.boots_quietly {
        // `loglevel` has to come before `earlyprintk`, which prints the log so far.
        // `panic_print=0x20` makes a panic print all that the console has missed.
        params = format!("loglevel={QUIET_LOGLEVEL} panic_print=0x20 {params}");
    }
    if target.ground_truth || target.hides("kvm") || target.hides("kvmclock") {
        params += &format!(" no_timer_check tsc_early_khz={}", target.tsc_khz);
    }
    if numa::is_only_for_size(target) {
        params += " numa=off";
    }
    let version = target.restored.as_ref().map_or(MACHINE, |saved| &saved.machine);
    let machine = format!("{},{FEW_DEVICES},pit={pit}", version.replace(',', ",,"));
    if target.cpus > XAPIC_CPUS {
        qemu.option("-machine", machine + ",kernel-irqchip=split")
            .option("-device", "intel-iommu,intremap=on,eim=on");
    } else {
        qemu.option("-machine", machine);
    }
    numa::add(&mut qemu, target);
    if target.restored.is_some() {
        // Saved devices have neither the header nor the trailer of a whole migration.
        qemu.option("-global", "migration.send-configuration=off")
            .option("-machine", "suppress-vmdesc=on")
            .option("-incoming", "defer")
            .flag("-S");
    } else {
        qemu.option("-kernel", format!("/dev/fd/{KERNEL_FD}"))
            .option("-initrd", format!("/dev/fd/{INITRAMFS_FD}"))
            .option("-append", format!("{params} {}", target.append).trim_end());
    }
    qemu.option("-cpu", [&[cpu], &target.cpu_features[..]].concat().join(","))
        .option("-chardev", format!("socket,id=monitor,fd={MONITOR_FD}"))
        .option("-mon", "chardev=monitor,mode=control")
        .option("-chardev", format!("socket,id=console,fd={CONSOLE_FD},mux=on"))
        .option("-serial", "chardev:console")
        .listener("debugger", GDB_FD)
        .option("-gdb", "chardev:debugger")
        .ports(&[(agent::PORT, PORT_FD), (files::PORT, FILES_FD)]);
    if target.scratch_disk.is_some() {
        let disk = format!("nbd,node-name=disk,discard=unmap,server.type=fd,server.str={DISK_FD}");
        // Without `werror=report`, QEMU would pause silently when the disk's file system is full.
        let mut device = "virtio-blk-pci,drive=disk,werror=report".to_owned();
        if target.slow_disk.is_some() {
            // Without an ioeventfd, a request is an exit at which the clock can wait for us.
            device += ",ioeventfd=off,request-merging=off";
        }
        qemu.option("-blockdev", disk).option("-device", device);
    }
    if let Some(subnet) = target.subnet {
        qemu.network(subnet);
    }
    qemu
}
