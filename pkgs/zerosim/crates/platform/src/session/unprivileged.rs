//! Drops the privileges of a QEMU that root starts on an appliance.
//!
//! QEMU runs as the user `zerosim`, who owns the target's part of the result meanwhile. It keeps
//! one capability, to read any file, since a target sees what its user can.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use zerosim_sys::{appliance, qemu};

const KEPT: CapabilitySet = CapabilitySet::DAC_READ_SEARCH;

/// A folder that is lent to the user `zerosim`. Dropping this gives it back to its owner.
pub struct Loan {
    result: File,
    owner: u32,
}

/// Makes `command` run as the user `zerosim`, and lends that user the folder `result`. Does nothing
/// unless we are root on an appliance.
pub fn arrange(command: &mut Command, result: &Path) -> Result<Option<Loan>> {
    let Some((uid, gid)) = appliance::account().filter(|_| rustix::process::geteuid().is_root())
    else {
        return Ok(None);
    };
    let folder = File::open(result)?;
    let loan = Loan { owner: folder.metadata()?.uid(), result: folder };
    fchown(&loan.result, Some(uid), None)
        .with_context(|| format!("cannot lend {} to the user zerosim", result.display()))?;
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(move || become_user(Uid::from_raw(uid), Gid::from_raw(gid))) };
    // A change of user clears the parent-death signal, so set it again.
    qemu::die_with_this_thread(command);
    Ok(Some(loan))
}

fn become_user(uid: Uid, gid: Gid) -> io::Result<()> {
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let sets = CapabilitySets { effective: KEPT, permitted: KEPT, inheritable: KEPT };
    thread::set_capabilities(None, sets)?;
    thread::configure_capability_in_ambient_set(KEPT, true)?;
    Ok(thread::set_no_new_privs(true)?)
}

impl Drop for Loan {
    fn drop(&mut self) {
        let _ = fchown(&self.result, Some(self.owner), None);
    }
}
