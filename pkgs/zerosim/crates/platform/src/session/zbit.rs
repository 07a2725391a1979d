//! Opts a stock QEMU in to zbit, between fork and exec.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// From `linux/zbit.h`.
const PR_SET_ZBIT: libc::c_int = 0x5a42_4954;

pub fn opt_in(command: &mut Command, window: u64) {
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe {
        command.pre_exec(move || match libc::prctl(PR_SET_ZBIT, window, 0u64, 0u64, 0u64) {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
}
