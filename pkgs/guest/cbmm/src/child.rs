//! Runs the command that a tool wraps. The command gets the tool's signals, and the tool takes the
//! command's exit status.

use std::ffi::{OsString, c_int, c_void};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::Result;

use crate::output;

static CHILD: AtomicI32 = AtomicI32::new(0);

pub fn command(argv: &[OsString]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    command
}

pub fn run(argv: &[OsString]) -> Result<u8> {
    match command(argv).spawn() {
        Ok(mut child) => {
            let _relay = Relay::to(child.id() as i32);
            Ok(status_of(child.wait()?))
        }
        Err(error) => Ok(cannot_run(argv, &error)),
    }
}

/// Returns the exit status as a shell reports it, which is 128 plus the number of a fatal signal.
pub fn status_of(status: ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or_default()) as u8
}

pub fn cannot_run(argv: &[OsString], error: &io::Error) -> u8 {
    output::say(format_args!("cannot run {}: {error}", argv[0].to_string_lossy()));
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

/// While this lives, a signal that would end us goes to the child instead.
pub struct Relay([(c_int, libc::sigaction); 4]);

impl Relay {
    pub fn to(child: i32) -> Self {
        CHILD.store(child, Ordering::SeqCst);
        Self([libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].map(|signal| {
            // SAFETY: zeros are a valid sigaction, and the handler only calls kill().
            unsafe {
                let [mut new, mut old]: [libc::sigaction; 2] = std::mem::zeroed();
                new.sa_sigaction = pass_on as *const () as usize;
                new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &new, &mut old);
                (signal, old)
            }
        }))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        for (signal, old) in &self.0 {
            // SAFETY: this is what sigaction() gave.
            unsafe { libc::sigaction(*signal, old, std::ptr::null_mut()) };
        }
    }
}

extern "C" fn pass_on(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // Do not pass on a signal from the terminal, since the child gets that too.
    if info.si_code != libc::SI_KERNEL {
        // SAFETY: kill() may be called in a handler.
        unsafe { libc::kill(CHILD.load(Ordering::SeqCst), signal) };
    }
}
