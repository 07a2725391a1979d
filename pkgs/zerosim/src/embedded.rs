//! What it takes to boot an embedded platform, for one run or to last.

use std::fs::File;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::process::Command;

use crate::install::Install;
use crate::limits::Refusal;
use crate::machine;
use crate::plan::platform::{DISK_FD, LOG_FD, SOCKET_FD, plan};
use crate::qemu::{self, CommandLine};
use crate::settings::{Platform, Swap};

/// QEMU does not know of it, and so keeps it open until it ends.
const LOCK_FD: RawFd = 110;

pub struct Parts {
    platform: Platform,
    swap: Swap,
    install: Install,
    disk: File,
}

impl Parts {
    pub fn gather(platform: &Platform, swap: Swap, install: Install) -> Result<Self, Refusal> {
        qemu::locate()?;
        install.platform_kernel()?;
        install.platform_root()?;
        // It has no name, so its space comes back however the platform ends.
        let folder = machine::scratch_dir();
        let disk = tempfile::tempfile_in(&folder)
            .and_then(|disk| disk.set_len(swap.disk).map(|()| disk))
            .map_err(|error| Refusal::NoScratch(folder, error))?;
        Ok(Self { platform: platform.clone(), swap, install, disk })
    }

    pub fn plan(&self, shared: &Path, network: bool) -> Result<CommandLine, Refusal> {
        plan(&self.platform, self.swap, &self.install, shared, network)
    }

    /// Gives the plan's command its files.
    pub fn hand_over(
        self,
        command: &mut Command,
        socket: OwnedFd,
        log: &File,
        lock: Option<File>,
    ) -> io::Result<()> {
        let fds =
            [(SOCKET_FD, socket), (LOG_FD, log.try_clone()?.into()), (DISK_FD, self.disk.into())];
        let lock = lock.map(|lock| (LOCK_FD, lock.into()));
        qemu::pass_fds(command.stderr(log.try_clone()?), fds.into_iter().chain(lock));
        Ok(())
    }
}
