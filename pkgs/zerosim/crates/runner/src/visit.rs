//! An embedded platform that is booted to answer one request, and runs no target.

use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use zerosim_model::protocol::{Control, Ending, Event, Facts};
use zerosim_model::settings::Platform;
use zerosim_shared::channel::{self, Sender};
use zerosim_sys::install::Install;

use crate::embedded::{self, Parts};

/// A running platform and its one session. Dropping this ends the platform.
pub struct Visit {
    /// What the platform has said of itself.
    pub facts: Facts,
    session: UnixStream,
    qemu: Child,
    log: File,
    patience: Duration,
}

impl Visit {
    /// Boots the platform. It gets `patience` to boot, and as much again to answer each request.
    pub fn start(platform: &Platform, patience: Duration) -> Result<Self> {
        let swap = platform.swap.context("the platform is not an embedded one")?;
        let parts = Parts::gather(platform, swap, Install::locate()?)?;
        let log = parts.scratch_log()?;
        let (session, far_end) = UnixStream::pair()?;
        session.set_read_timeout(Some(patience))?;
        let mut command = parts.into_command(false, far_end.into(), &log, None)?;
        let qemu = command.spawn().context("cannot start QEMU")?;
        // The command holds a copy of the far end, which would keep us from noticing that QEMU has
        // ended.
        drop(command);

        let facts = Facts::default();
        let mut visit = Self { facts, session, qemu, log, patience };
        let Event::Ready(facts) = visit.receive("the platform did not start")? else {
            bail!("the platform spoke out of turn");
        };
        visit.facts = facts;
        Ok(visit)
    }

    pub fn ask(&mut self, request: &Control) -> Result<Event> {
        Sender::new(self.session.try_clone()?).send(request)?;
        match self.receive("the platform's guest did not run")? {
            Event::Ended(Ending::Failed(reason)) => bail!(reason),
            answer => Ok(answer),
        }
    }

    fn receive(&mut self, failure: &str) -> Result<Event> {
        channel::receive(&mut self.session).map_err(|error| {
            if error.kind() == ErrorKind::WouldBlock {
                return anyhow!("{failure} within {}", humantime::format_duration(self.patience));
            }
            let status = embedded::await_exit(&mut self.qemu);
            let log = self.log.rewind().and_then(|()| io::read_to_string(&self.log));
            anyhow!("{failure}: {}", embedded::cause_of_death(status, &log.unwrap_or_default()))
        })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}
