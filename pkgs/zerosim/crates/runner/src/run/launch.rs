//! Gets a session to talk to: in this process, in a lasting platform, or in an embedded platform
//! that it boots for this run.

use std::fs::File;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use zerosim_model::result::PLATFORM_LOG;
use zerosim_model::spec::RunSpec;
use zerosim_platform::session;
use zerosim_sys::install::Install;
use zerosim_sys::qemu;

use crate::embedded::{self, Parts};
use crate::lasting::{Lasting, NetworkClaim};
use crate::preflight::Settings;
use crate::result_dir::ResultDir;

const LOG_TAIL: u64 = 64 << 10;

/// All that a launch needs and may be refused for, gathered before there is a result directory.
pub enum Launcher {
    Here,
    Embedded(Box<Parts>),
    Lasting { stream: UnixStream, log: Log, network: Option<NetworkClaim> },
}

impl Launcher {
    pub fn prepare(spec: &RunSpec, settings: &Settings, install: Install) -> Result<Self> {
        qemu::locate()?;
        let platform = &settings.platform;
        Ok(match (&platform.name, platform.swap) {
            (_, None) => Self::Here,
            (None, Some(swap)) => Self::Embedded(Parts::gather(platform, swap, install)?.into()),
            (Some(name), Some(swap)) => {
                let lasting = Lasting::named(name)?;
                lasting.start(&spec.platform, platform, swap, install)?;
                let file = lasting.log()?;
                let log = Log { start: file.metadata()?.len(), file };
                let network = spec.network.then(|| lasting.claim_network()).transpose()?;
                Self::Lasting { stream: lasting.connect()?, log, network }
            }
        })
    }

    pub fn launch(self, settings: &Settings, dir: &ResultDir) -> Result<Link> {
        let (stream, far_end) = UnixStream::pair()?;
        let peer = match self {
            Self::Here => {
                let input = far_end.try_clone()?;
                Peer::Thread(Some(thread::spawn(move || drop(session::serve(input, far_end)))))
            }
            Self::Embedded(parts) => {
                let (file, network) = (dir.log(PLATFORM_LOG)?, settings.target.subnet.is_some());
                let mut command = parts.into_command(network, far_end.into(), &file, None)?;
                let qemu = command.spawn().context("cannot start QEMU")?;
                Peer::Embedded { qemu, log: Log { file, start: 0 } }
            }
            Self::Lasting { stream, log, network } => {
                let peer = Peer::Lasting { log, copy: dir.log(PLATFORM_LOG)?, _network: network };
                return Ok(Link { stream, peer });
            }
        };
        Ok(Link { stream, peer })
    }
}

/// The log of an embedded platform and its QEMU, from the point at which this run began to use it.
pub struct Log {
    file: File,
    start: u64,
}

/// The connection to a session. Dropping it ends the session, and all its processes.
pub struct Link {
    pub stream: UnixStream,
    peer: Peer,
}

enum Peer {
    Thread(Option<JoinHandle<()>>),
    Embedded { qemu: Child, log: Log },
    Lasting { log: Log, copy: File, _network: Option<NetworkClaim> },
}

impl Link {
    /// Returns the last part of the platform's log, which is empty unless the platform is embedded.
    pub fn platform_log(&self) -> String {
        match &self.peer {
            Peer::Thread(_) => String::new(),
            Peer::Embedded { log, .. } | Peer::Lasting { log, .. } => log.tail(),
        }
    }

    /// How the platform's QEMU has ended, if this run started it.
    pub fn platform_status(&mut self) -> Option<ExitStatus> {
        let Peer::Embedded { qemu, .. } = &mut self.peer else { return None };
        embedded::await_exit(qemu)
    }
}

impl Log {
    fn tail(&self) -> String {
        let end = self.file.metadata().map_or(0, |metadata| metadata.len());
        let mut tail = vec![0; end.saturating_sub(self.start).min(LOG_TAIL) as usize];
        let start = end - tail.len() as u64;
        let _ = self.file.read_exact_at(&mut tail, start);
        String::from_utf8_lossy(&tail).into()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        match &mut self.peer {
            Peer::Thread(thread) => drop(thread.take().map(JoinHandle::join)),
            Peer::Embedded { qemu, .. } => drop(qemu.kill().and_then(|()| qemu.wait())),
            Peer::Lasting { log, copy, .. } => drop(copy.write_all(log.tail().as_bytes())),
        }
    }
}
