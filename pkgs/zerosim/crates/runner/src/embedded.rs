//! Prepares what an embedded platform needs to boot, whether it is for one run or is to last, and
//! explains why one has died.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Context;
use zerosim_model::settings::{Platform, Swap};
use zerosim_platform::qemu_args::platform::{DISK_FD, LOG_FD, SOCKET_FD, command_line};
use zerosim_sys::confine::{self, Needs};
use zerosim_sys::install::{Install, InstallError};
use zerosim_sys::tool::signal_name;
use zerosim_sys::{machine, qemu};

use crate::console::{PANIC, after};

/// The descriptor of a lasting platform's lock. QEMU does not know of it, and so keeps it open
/// until it ends.
const LOCK_FD: RawFd = 110;
/// How long to wait for QEMU to exit. A process closes its sockets a moment before it can be waited
/// for.
const EXIT_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("cannot make the platform's disk in {}: {}; set TMPDIR to another place", .0.display(), .1)]
    NoScratch(PathBuf, io::Error),
}

pub struct Parts {
    platform: Platform,
    swap: Swap,
    install: Install,
    disk: File,
}

impl Parts {
    pub fn gather(platform: &Platform, swap: Swap, install: Install) -> Result<Self, BootError> {
        qemu::locate()?;
        install.platform_kernel()?;
        install.platform_root()?;
        // The disk's file has no name, so its space comes back however the platform ends.
        let folder = machine::scratch_dir();
        let disk = tempfile::tempfile_in(&folder)
            .and_then(|disk| disk.set_len(swap.disk).map(|()| disk))
            .map_err(|error| BootError::NoScratch(folder, error))?;
        Ok(Self { platform: platform.clone(), swap, install, disk })
    }

    /// Creates a log, for a platform that has no result to keep one in.
    pub fn scratch_log(&self) -> Result<File, BootError> {
        let folder = machine::scratch_dir();
        tempfile::tempfile_in(&folder).map_err(|error| BootError::NoScratch(folder, error))
    }

    /// Builds the command that starts QEMU, with its socket, log and disk, and access to nothing
    /// else. With a `lock`, the platform is a lasting one, and QEMU outlives us.
    pub fn into_command(
        self,
        network: bool,
        socket: OwnedFd,
        log: &File,
        lock: Option<File>,
    ) -> anyhow::Result<Command> {
        let Self { platform, install, .. } = &self;
        let line = command_line(platform, self.swap, install, network)?;
        let mut command = if lock.is_some() { line.lasting_command() } else { line.command() };
        let mut reads = vec![install.platform_kernel()?, install.platform_root()?];
        reads.extend(install.platform_initrd());
        let needs = Needs { reads, writes: vec![log.as_fd(), self.disk.as_fd()], network };
        confine::qemu(&mut command, &needs).context("cannot confine QEMU")?;
        if let Some(cpus) = self.platform.cores.and_then(|cores| cores.confined_to) {
            cpus.confine(&mut command);
        }
        let fds =
            [(SOCKET_FD, socket), (LOG_FD, log.try_clone()?.into()), (DISK_FD, self.disk.into())];
        let lock = lock.map(|lock| (LOCK_FD, lock.into()));
        qemu::pass_fds(command.stderr(log.try_clone()?), fds.into_iter().chain(lock));
        Ok(command)
    }
}

/// Waits briefly for a platform's QEMU to exit. Returns its status, or `None` if it still runs.
pub fn await_exit(qemu: &mut Child) -> Option<ExitStatus> {
    let start = Instant::now();
    loop {
        match qemu.try_wait().ok()? {
            None if start.elapsed() < EXIT_WAIT => thread::sleep(Duration::from_millis(10)),
            status => return status,
        }
    }
}

/// Explains why a platform has gone away unexpectedly, from its QEMU's exit status and its log.
pub fn cause_of_death(qemu: Option<ExitStatus>, log: &str) -> String {
    let clues = ["0sim: ", "qemu-system-x86_64: ", PANIC];
    let said = clues.iter().find_map(|clue| after(log, clue));
    match (qemu.and_then(|qemu| qemu.signal()), said) {
        (Some(signal), _) => format!("its QEMU was killed by {}", signal_name(signal)),
        (None, Some(said)) => said.into(),
        (None, None) => match qemu.and_then(|qemu| qemu.code()) {
            Some(0) => "it reset or powered off".into(),
            Some(code) => format!("its QEMU exited with status {code}"),
            None => "no reason given".into(),
        },
    }
}
