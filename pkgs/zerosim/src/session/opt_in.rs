//! Opts a stock QEMU in to kernel-0sim's features, between fork and exec.
//!
//! The numbers and layouts are those of `linux/zbit.h` and `linux/kvm_vtime.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use libc::{_IO, _IOR, _IOW, Ioctl, c_int};

const PR_SET_ZBIT: c_int = 0x5a42_4954;

const KVMIO: u32 = 0xae;
const KVM_VTIME_CREATE: Ioctl = _IOW::<Config>(KVMIO, 0x30);
const KVM_VTIME_BIND: Ioctl = _IO(KVMIO, 0x31);
const KVM_VTIME_GET_STATUS: Ioctl = _IOR::<Status>(KVMIO, 0x32);
const KVM_VTIME_STATUS_ATTACHED: u32 = 1;

/// All zeros are the defaults.
type Config = [u64; 8];

#[repr(C)]
#[derive(Default)]
pub struct Status {
    flags: u32,
    nr_vcpus: u32,
    pub target_ns: u64,
    run_ns: u64,
    idle_ns: u64,
    pub hidden_ns: u64,
    pub peak_skew_ns: u64,
    exits: u64,
    reserved: [u64; 9],
}

impl Status {
    pub fn attached(&self) -> bool {
        self.flags & KVM_VTIME_STATUS_ATTACHED != 0
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn zbit(command: &mut Command, window: u64) {
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe {
        command
            .pre_exec(move || check(libc::prctl(PR_SET_ZBIT, window, 0u64, 0u64, 0u64)).map(drop))
    };
}

pub struct VirtualClock(OwnedFd);

impl VirtualClock {
    /// A new clock, for the VM that `command` creates. It must outlive the spawn.
    pub fn bind_to(command: &mut Command) -> Result<Self> {
        let kvm = File::options().read(true).write(true).open("/dev/kvm").context("no KVM")?;
        // SAFETY: the kernel reads one `Config`, which outlives the call.
        let fd =
            check(unsafe { libc::ioctl(kvm.as_raw_fd(), KVM_VTIME_CREATE, &Config::default()) })
                .context("the platform's kernel has no virtual time")?;
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe { command.pre_exec(move || check(libc::ioctl(fd, KVM_VTIME_BIND, 0u64)).map(drop)) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn status(&self) -> io::Result<Status> {
        let mut status = Status::default();
        // SAFETY: the kernel writes one `Status`, which outlives the call.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), KVM_VTIME_GET_STATUS, &mut status) })?;
        Ok(status)
    }
}
