//! The ioctls that create and control a virtual clock in kernel-0sim. The numbers and layouts are
//! those of `linux/kvm_vtime.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use libc::{_IO, _IOR, _IOW, Ioctl, c_int};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerosim_model::clock::Status;
use zerosim_model::settings::Idle;

const OUTDATED: &str = "the platform's kernel has no virtual time, or an older one; reboot it";

const KVMIO: u32 = 0xae;
const KVM_VTIME_CREATE: Ioctl = _IOW::<Config>(KVMIO, 0x30);
const KVM_VTIME_BIND: Ioctl = _IO(KVMIO, 0x31);
const KVM_VTIME_GET_STATUS: Ioctl = _IOR::<Status>(KVMIO, 0x32);
const KVM_VTIME_SET_IDLE: Ioctl = _IO(KVMIO, 0x33);
const KVM_VTIME_SET_BUSY: Ioctl = _IO(KVMIO, 0x37);
const KVM_VTIME_SET_SAMPLING: Ioctl = _IO(KVMIO, 0x38);
const KVM_VTIME_ORDER_READS: u32 = 1;
/// The bytes that a read of samples must have room for.
pub const SAMPLE_QUEUE: usize = 512 << 10;

#[repr(C)]
#[derive(Default)]
struct Config {
    flags: u32,
    pad: u32,
    window_ns: u64,
    credit_cycles: u64,
    empty_run_cycles: u64,
    reserved: [u64; 4],
}

/// How vCPUs read the TSC.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    /// Each vCPU reads its own time, with no exit.
    Free,
    /// A vCPU never reads an earlier time than any vCPU has read before.
    Ordered,
}

/// The time to take off the clock at each exit.
#[derive(Clone, Copy, Default)]
pub struct Credit {
    pub cycles: u64,
    /// The shortest run of a guest for which the credit is known to be safe, or 0. The kernel cuts
    /// the credit of a guest whose runs are shorter still.
    pub empty_run_cycles: u64,
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn bind(clock: RawFd) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::ioctl(clock, KVM_VTIME_BIND, 0u64) }).map(drop)
}

pub struct VirtualClock(OwnedFd);

impl AsFd for VirtualClock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl VirtualClock {
    pub fn new(drift: Duration, reads: Reads, credit: Credit) -> Result<Self> {
        let kvm = File::options().read(true).write(true).open("/dev/kvm").context("no KVM")?;
        let config = Config {
            flags: if reads == Reads::Ordered { KVM_VTIME_ORDER_READS } else { 0 },
            window_ns: drift.as_nanos().try_into()?,
            credit_cycles: credit.cycles,
            empty_run_cycles: credit.empty_run_cycles,
            ..Config::default()
        };
        // SAFETY: the kernel reads one `Config`, which outlives the call.
        let fd = check(unsafe { libc::ioctl(kvm.as_raw_fd(), KVM_VTIME_CREATE, &config) })
            .context(OUTDATED)?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        let clock = Self(unsafe { OwnedFd::from_raw_fd(fd) });
        // Detect an older kernel now, by the newest ioctl that every target needs.
        clock.set_busy(false).context(OUTDATED)?;
        Ok(clock)
    }

    /// Binds the clock to the next VM that this process creates.
    pub fn bind_here(&self) -> io::Result<()> {
        bind(self.0.as_raw_fd())
    }

    /// Binds the clock to the VM that `command` creates. The clock must outlive the spawn.
    pub fn bind_to(&self, command: &mut Command) {
        let clock = self.0.as_raw_fd();
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || bind(clock)) };
    }

    pub fn set_idle(&self, idle: Idle) -> io::Result<()> {
        let policy = u64::from(idle == Idle::Skip);
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), KVM_VTIME_SET_IDLE, policy) }).map(drop)
    }

    pub fn set_busy(&self, is_busy: bool) -> io::Result<()> {
        let value = u64::from(is_busy);
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), KVM_VTIME_SET_BUSY, value) }).map(drop)
    }

    /// Call this before a VM attaches.
    pub fn set_sampling(&self, interval: Duration) -> Result<()> {
        let ns = u64::try_from(interval.as_nanos())?;
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), KVM_VTIME_SET_SAMPLING, ns) })
            .map(drop)
            .context(OUTDATED)
    }

    /// Returns when the kernel's queue is half full, or else after `patience`.
    pub fn await_samples(&self, patience: Duration) -> io::Result<()> {
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        let wait = || poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&patience));
        Ok(rustix::io::retry_on_intr(wait).map(drop)?)
    }

    /// Takes all the samples that there are, and returns their length.
    pub fn read_samples(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.0, buffer)?)
    }

    pub fn status(&self) -> io::Result<Status> {
        let mut status = Status::default();
        // SAFETY: the kernel writes one `Status`, which outlives the call.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), KVM_VTIME_GET_STATUS, &mut status) })?;
        Ok(status)
    }
}
