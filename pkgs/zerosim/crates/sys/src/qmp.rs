//! A small client for QEMU's machine protocol (QMP).
//! The existing client libraries cannot pass a file descriptor.

use std::io::{BufRead, BufReader, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);

/// A connection to QEMU's monitor. QEMU serves one client at a time, so the commands of two clients
/// are never mixed.
pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    pub fn new(stream: UnixStream) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Self::patient(stream)
    }

    /// Waits for as long as QEMU lives, as for one that the guard may pause.
    pub fn patient(stream: UnixStream) -> Result<Self> {
        let mut qmp = Self(BufReader::new(stream));
        while qmp.receive()?.get("QMP").is_none() {}
        qmp.call("qmp_capabilities", json!({})).map(|_| qmp)
    }

    pub fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.call_with(command, arguments, &[])
    }

    pub fn call_with(
        &mut self,
        command: &str,
        arguments: Value,
        fds: &[BorrowedFd],
    ) -> Result<Value> {
        let line = format!("{}\n", json!({ "execute": command, "arguments": arguments }));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        ensure!(fds.is_empty() || rights.push(SendAncillaryMessage::ScmRights(fds)));
        let data = [IoSlice::new(line.as_bytes())];
        ensure!(sendmsg(self.0.get_ref(), &data, &mut rights, SendFlags::NOSIGNAL)? == line.len());
        loop {
            let mut message = self.receive()?;
            if let Some(value) = message.get_mut("return") {
                return Ok(value.take());
            }
            if let Some(reason) = message["error"]["desc"].as_str() {
                bail!("QEMU refuses {command}: {reason}");
            }
        }
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line).context("QEMU does not answer")? > 0, "QEMU has ended");
        Ok(serde_json::from_str(&line)?)
    }
}
