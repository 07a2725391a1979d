//! Builds the command line of the QEMU that runs a target.

use std::os::fd::RawFd;

use zerosim_model::settings::{Target, View, WIDE_ADDRESS_BITS};
use zerosim_shared::agent::{MACHINE_TAG, PORT, QUIET_LOGLEVEL, RESULT_TAG, share_tag};
use zerosim_sys::qemu::CommandLine;

use super::{ICOUNT, MACHINE, emulated_cpu, numa};

pub const PORT_FD: RawFd = 100;
pub const CONSOLE_FD: RawFd = 101;
pub const INITRAMFS_FD: RawFd = 102;
pub const GDB_FD: RawFd = 103;
pub const DISK_FD: RawFd = 104;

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
const KERNEL_PARAMS: &str =
    "console=ttyS0 earlyprintk=ttyS0 panic=-1 tsc=reliable clocksource=tsc pmtmr=0 nopvspin";

pub fn command_line(target: &Target, view: &View) -> CommandLine {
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
    let machine = format!("{MACHINE},pit={pit}");
    if target.cpus > XAPIC_CPUS {
        qemu.option("-machine", machine + ",kernel-irqchip=split")
            .option("-device", "intel-iommu,intremap=on,eim=on");
    } else {
        qemu.option("-machine", machine);
    }
    numa::add(&mut qemu, target);
    qemu.option("-cpu", [&[cpu], &target.cpu_features[..]].concat().join(","))
        .option("-kernel", view.readable(&target.kernel.image))
        .option("-initrd", format!("/dev/fd/{INITRAMFS_FD}"))
        .option("-append", format!("{params} {}", target.append).trim_end())
        .option("-chardev", format!("socket,id=console,fd={CONSOLE_FD}"))
        .option("-serial", "chardev:console")
        .listener("debugger", GDB_FD)
        .option("-gdb", "chardev:debugger")
        .port(PORT, PORT_FD)
        .share(MACHINE_TAG, &view.readable("/"), false)
        .share(RESULT_TAG, &view.outbox(), true);
    for (index, folder) in target.shares.iter().enumerate() {
        qemu.share(&share_tag(index), &view.writable(folder), true);
    }
    if target.slow_disk.is_some() {
        // Without an ioeventfd, a request is an exit at which the clock can wait for us.
        let disk = format!("nbd,node-name=disk,discard=unmap,server.type=fd,server.str={DISK_FD}");
        let device = "virtio-blk-pci,drive=disk,ioeventfd=off,request-merging=off,werror=report";
        qemu.option("-blockdev", disk).option("-device", device);
    } else if target.scratch_disk.is_some() {
        // Nothing on the disk outlives the run, so it is never flushed. Without `werror=report`,
        // QEMU would pause silently when the disk's file system is full.
        let disk = "if=virtio,format=raw,cache=unsafe,discard=unmap,werror=report,\
                    auto-read-only=off,file.locking=off,file.filename=/dev/fdset/0";
        qemu.option("-add-fd", format!("fd={DISK_FD},set=0")).option("-drive", disk);
    }
    if let Some(subnet) = target.subnet {
        qemu.network(subnet);
    }
    qemu
}
