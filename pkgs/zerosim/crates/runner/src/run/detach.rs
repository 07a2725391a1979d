//! `--detach`: a child does the run, and the command returns once nothing more can be refused.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{WaitOptions, setsid, wait};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use zerosim_sys::status;

pub enum Side {
    /// The original process, with the status that it should exit with.
    Parent(u8),
    Child(Tether),
}

pub struct Tether(UnixStream);

/// # Safety
///
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Side> {
    let (mut parent, child) = UnixStream::pair()?;
    // SAFETY: with one thread, no lock is held that the child could need.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => Ok(Side::Child(Tether(child))),
        _ => {
            drop(child);
            if parent.read_exact(&mut [0]).is_ok() {
                return Ok(Side::Parent(0));
            }
            let code = wait(WaitOptions::empty())?.and_then(|(_, status)| status.exit_status());
            Ok(Side::Parent(code.map_or(status::SIMULATOR, |code| code as u8)))
        }
    }
}

impl Tether {
    /// Detaches the child from the user's terminal and pipes, and lets the parent exit.
    pub fn cut(mut self) -> io::Result<()> {
        setsid()?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
        // The write fails only if the parent has gone already.
        let _ = self.0.write_all(&[0]);
        Ok(())
    }
}
