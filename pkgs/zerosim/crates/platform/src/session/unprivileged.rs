//! Drops the privileges of a QEMU that root starts on an appliance. It runs as the user `zerosim`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Gid, Uid};
use rustix::thread;
use zerosim_sys::{appliance, qemu};

/// Does nothing unless we are root on an appliance.
pub fn arrange(command: &mut Command) {
    if let Some((uid, gid)) = appliance::account().filter(|_| rustix::process::geteuid().is_root())
    {
        // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || become_user(Uid::from_raw(uid), Gid::from_raw(gid))) };
        // A change of user clears the parent-death signal, so set it again.
        qemu::die_with_this_thread(command);
    }
}

fn become_user(uid: Uid, gid: Gid) -> io::Result<()> {
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    Ok(thread::set_no_new_privs(true)?)
}
