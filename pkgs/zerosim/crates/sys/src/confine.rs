//! Keeps a QEMU from the user's files, with Landlock. On a kernel without it, nothing is done.
//!
//! No QEMU is given a folder of the user's, so a guest could only reach one through a flaw in QEMU.
//! It would then find that it can read programs and libraries, and write only what it was handed.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};

use crate::qemu;

const VERSION: ABI = ABI::V6;
/// Where programs, their libraries and QEMU's firmware are, and what QEMU asks about the machine.
const SYSTEM: [&str; 11] = [
    "/bin",
    "/dev/random",
    "/dev/urandom",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/lib",
    "/lib64",
    "/nix/store",
    "/proc",
    "/sys",
    "/usr",
];
const DEVICES: [&str; 2] = ["/dev/kvm", "/dev/null"];

/// What a QEMU needs, beyond its own installation.
#[derive(Default)]
pub struct Needs<'a> {
    pub reads: Vec<PathBuf>,
    /// Files that it is handed, and opens again through `/dev/fd`.
    pub writes: Vec<BorrowedFd<'a>>,
    pub network: bool,
}

/// Confines the QEMU that `command` starts. Call this before handing it any descriptors.
pub fn qemu(command: &mut Command, needs: &Needs) -> io::Result<()> {
    // One that the user has named may be a script that keeps a log, or have its files anywhere.
    if qemu::named().is_some() {
        return Ok(());
    }
    let Some(rules) = rules(needs).map_err(io::Error::other)? else { return Ok(()) };
    let restrict = move || {
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the call takes no pointer.
        match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}

fn rules(needs: &Needs) -> Result<Option<OwnedFd>, RulesetError> {
    let mut reads: Vec<PathBuf> = SYSTEM.map(Into::into).into();
    reads.extend(installation().into_iter().chain(needs.reads.clone()));
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(VERSION))?
        .scope(Scope::from_all(VERSION))?;
    if needs.network {
        // QEMU reads the name server's address again and again, and that file gets replaced.
        let resolver = PathBuf::from("/etc/resolv.conf").canonicalize().unwrap_or_default();
        reads.extend(["/etc".into(), resolver.with_file_name("")]);
    } else {
        ruleset = ruleset.handle_access(AccessNet::from_all(VERSION))?;
    }
    let all = AccessFs::from_file(VERSION);
    let handed = needs.writes.iter().map(|file| Ok::<_, RulesetError>(PathBeneath::new(file, all)));
    let created = (ruleset.create()?)
        .add_rules(path_beneath_rules(reads, AccessFs::from_read(VERSION)))?
        .add_rules(path_beneath_rules(DEVICES, all))?
        .add_rules(handed)?;
    Ok(created.into())
}

/// The folders that QEMU's own files may be in.
fn installation() -> Vec<PathBuf> {
    let program = qemu::locate().ok().and_then(|program| program.canonicalize().ok());
    let libraries = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    // Its prefix may be the user's home, so only these parts of that are given.
    let parts = ["../lib", "../lib64", "../libexec", "../share/qemu"];
    let own = program.iter().flat_map(|program| parts.map(|part| program.with_file_name(part)));
    std::env::split_paths(&libraries).chain(own).chain(program.clone()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_confined_program_reaches_only_what_it_was_given() {
        if rules(&Needs::default()).unwrap().is_none() || qemu::named().is_some() {
            return eprintln!("skipped: this kernel has no Landlock, or ZEROSIM_QEMU is set");
        }
        let folder = tempfile::tempdir().unwrap();
        let paths = ["secret", "kernel", "disk"].map(|name| folder.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "").unwrap());
        let disk = File::open(&paths[2]).unwrap();
        let needs =
            Needs { reads: vec![paths[1].clone()], writes: vec![disk.as_fd()], network: false };
        let allowed = |script: &str| {
            paths.each_ref().map(|path| {
                let mut shell = Command::new("/bin/sh");
                qemu(shell.args(["-c", script]).arg(path), &needs).unwrap();
                shell.output().unwrap().status.success()
            })
        };
        assert_eq!(allowed(r#": <"$0""#), [false, true, true]);
        assert_eq!(allowed(r#": >"$0""#), [false, false, true]);
    }
}
