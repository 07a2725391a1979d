//! The ioctls that add time to a virtual clock. The numbers and layouts are those of
//! `linux/kvm_vtime.h`.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, anyhow};
use libc::{_IOR, _IOW, Ioctl};

use crate::clock::TargetClock;

pub const MAX_EVENTS: usize = 8;
pub const SYNC_MMIO: u32 = 1;

const KVMIO: u32 = 0xae;
const KVM_VTIME_SET_DELAYS: Ioctl = _IOW::<Delays>(KVMIO, 0x34);
const KVM_VTIME_GET_CHARGES: Ioctl = _IOR::<Charges>(KVMIO, 0x35);
const KVM_VTIME_SLEEP: Ioctl = _IOW::<u64>(KVMIO, 0x36);

#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Counts {
    #[default]
    Accesses,
    Stalls,
    Cycles,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Event {
    pub kind: u32,
    pub counts: Counts,
    pub config: u64,
    pub real_ps: u32,
    pub extra_ps: u32,
    pub transfer_ps: u32,
    pub pad: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct Delays {
    pub flags: u32,
    pub nr_events: u32,
    pub min_epoch_ns: u64,
    pub max_epoch_ns: u64,
    pub events: [Event; MAX_EVENTS],
}

#[repr(C)]
#[derive(Default)]
pub struct Charges {
    pub charged_ns: u64,
    pub epochs: u64,
    pub error: i32,
    pad: u32,
    pub counts: [u64; MAX_EVENTS],
}

/// # Safety
///
/// `argument` must be what the request reads or writes.
unsafe fn call<T>(clock: &TargetClock, request: Ioctl, argument: &mut T) -> io::Result<()> {
    // SAFETY: the caller has said so, and the argument outlives the call.
    let result = unsafe { libc::ioctl(clock.as_fd().as_raw_fd(), request, argument) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Delays {
    pub fn set(mut self, clock: &TargetClock) -> Result<()> {
        // SAFETY: the kernel reads one `Delays`.
        let result = unsafe { call(clock, KVM_VTIME_SET_DELAYS, &mut self) };
        result.map_err(|error| match error.raw_os_error() {
            Some(libc::ENOTTY) => anyhow!("the platform's kernel cannot add time; reboot it"),
            Some(libc::ENODEV) => anyhow!("KVM has no performance counters on this platform"),
            Some(libc::EBUSY) => anyhow!("too few performance counters are free; is perf running?"),
            Some(libc::EPERM) => anyhow!("only root may charge for a tracepoint"),
            _ => anyhow!("the platform cannot count those events: {error}"),
        })
    }
}

impl Charges {
    pub fn read(clock: &TargetClock) -> io::Result<Self> {
        let mut charges = Self::default();
        // SAFETY: the kernel writes one `Charges`.
        unsafe { call(clock, KVM_VTIME_GET_CHARGES, &mut charges) }.map(|()| charges)
    }
}

/// Sleeps until the target's clock reaches `target_ns`. The target then stands still until this
/// process and QEMU have nothing more to do.
pub fn sleep_until(clock: &TargetClock, mut target_ns: u64) -> io::Result<()> {
    loop {
        // SAFETY: the kernel reads one `u64`.
        match unsafe { call(clock, KVM_VTIME_SLEEP, &mut target_ns) } {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Do not wait while the target is not running: QEMU reads the disk before it starts the
            // target, and finishes its I/O in order to stop it.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            result => return result,
        }
    }
}
