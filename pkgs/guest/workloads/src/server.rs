//! A real server that a workload starts, and that ends with it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{fmt, fs, io, thread};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use zerosim_shared::agent::GUEST_DIR;

/// The error for a server that died of SIGKILL. The agent has to hear of that to tell that memory
/// ran out.
#[derive(Debug)]
pub struct Killed(&'static str);

impl fmt::Display for Killed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} was killed", self.0)
    }
}

pub struct Server {
    name: &'static str,
    process: Child,
}

impl Server {
    /// Starts the guest's own copy of a server, so that results do not depend on the user's
    /// machine. Outside a target, it starts the one on `PATH`.
    pub fn start(name: &'static str, set_up: impl FnOnce(&mut Command)) -> Result<Self> {
        let own = Path::new(GUEST_DIR).join("bin").join(name);
        let mut command = Command::new(if own.exists() { own } else { name.into() });
        set_up(&mut command);
        let process = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, process })
    }

    /// Calls `connect` until the server listens. Fails if the server ends first.
    pub fn connect<T>(&mut self, connect: impl Fn() -> io::Result<T>) -> Result<T> {
        loop {
            if let Ok(stream) = connect() {
                return Ok(stream);
            }
            match self.process.try_wait()? {
                Some(status) if status.signal() == Some(Signal::KILL.as_raw()) => {
                    bail!(Killed(self.name))
                }
                Some(status) => bail!("{} ended before it listened: {status}", self.name),
                None => thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// Adds [`Killed`] to a client's error, if that was its cause.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        // A connection closes a moment before its process has finished dying.
        thread::sleep(Duration::from_millis(100));
        match self.process.try_wait() {
            Ok(Some(status)) if status.signal() == Some(Signal::KILL.as_raw()) => {
                error.context(Killed(self.name))
            }
            _ => error,
        }
    }

    /// Counts the server's mappings, in the way that `vm.max_map_count` does.
    pub fn mappings(&self) -> Result<usize> {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.process.id()))?;
        Ok(maps.lines().filter(|line| !line.ends_with("[vsyscall]")).count())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
