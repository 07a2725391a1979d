//! Gets a session to talk to: in an embedded platform that it boots, or in this process.

use std::fs::File;
use std::net::Shutdown;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use crate::install::Install;
use crate::limits::Refusal;
use crate::plan::platform::{DISK_FD, LOG_FD, PORT_FD, plan};
use crate::result::{PLATFORM_LOG, ResultDir};
use crate::settings::{Platform, Swap, View};
use crate::{machine, qemu, session};

const LOG_TAIL: u64 = 64 << 10;

/// All that a launch needs and may be refused for, gathered before there is a result directory.
pub enum Launcher {
    Here,
    Embedded { platform: Platform, swap: Swap, install: Install, disk: File },
}

impl Launcher {
    pub fn prepare(platform: &Platform, install: Install) -> Result<Self, Refusal> {
        qemu::locate()?;
        let Some(swap) = platform.swap else { return Ok(Self::Here) };
        install.platform_kernel()?;
        install.platform_root()?;
        // It has no name, so its space comes back however we end.
        let folder = machine::scratch_dir();
        let disk = tempfile::tempfile_in(&folder)
            .and_then(|disk| disk.set_len(swap.disk).map(|()| disk))
            .map_err(|error| Refusal::NoScratch(folder, error))?;
        Ok(Self::Embedded { platform: platform.clone(), swap, install, disk })
    }

    pub fn launch(self, dir: &ResultDir) -> Result<Link> {
        let (stream, far_end) = UnixStream::pair()?;
        let peer = match self {
            Self::Here => {
                let (input, view) = (far_end.try_clone()?, View::direct(&dir.real));
                Peer::Thread(Some(thread::spawn(move || {
                    drop(session::serve(input, far_end, &view))
                })))
            }
            Self::Embedded { platform, swap, install, disk } => {
                let log = dir.log(PLATFORM_LOG)?;
                let mut command = plan(&platform, swap, &install, &dir.real)?.command();
                qemu::pass_fds(
                    &mut command,
                    [
                        (PORT_FD, far_end.into()),
                        (LOG_FD, log.try_clone()?.into()),
                        (DISK_FD, disk.into()),
                    ],
                );
                let qemu = command.stderr(log.try_clone()?).spawn().context("cannot start QEMU")?;
                Peer::Embedded { qemu, log }
            }
        };
        Ok(Link { stream, peer })
    }
}

/// The connection to a session. Dropping it ends the session, and all its processes.
pub struct Link {
    pub stream: UnixStream,
    peer: Peer,
}

enum Peer {
    Thread(Option<JoinHandle<()>>),
    Embedded { qemu: Child, log: File },
}

impl Link {
    /// The end of what an embedded platform and its QEMU have printed.
    pub fn platform_log(&self) -> String {
        let Peer::Embedded { log, .. } = &self.peer else { return String::new() };
        let length = log.metadata().map_or(0, |metadata| metadata.len());
        let mut tail = vec![0; length.min(LOG_TAIL) as usize];
        let _ = log.read_exact_at(&mut tail, length.saturating_sub(LOG_TAIL));
        String::from_utf8_lossy(&tail).into()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        match &mut self.peer {
            Peer::Thread(thread) => drop(thread.take().map(JoinHandle::join)),
            Peer::Embedded { qemu, .. } => drop(qemu.kill().and_then(|()| qemu.wait())),
        }
    }
}
