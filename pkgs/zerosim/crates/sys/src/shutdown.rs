//! Handles requests to stop, in a process that runs other `0sim` commands one after another.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::{status, tool};

const TICK: Duration = Duration::from_millis(200);

pub struct Shutdown {
    signalled: Arc<AtomicBool>,
    /// A file whose removal also counts as a request to stop.
    pub ticket: Option<PathBuf>,
}

impl Shutdown {
    /// Treats the termination signals as a request to stop. A second signal ends the process at
    /// once.
    pub fn on_signals() -> io::Result<Self> {
        let signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGQUIT, SIGHUP] {
            if signal != SIGHUP || !tool::is_ignored(signal) {
                let status = status::INTERRUPTED.into();
                signal_hook::flag::register_conditional_shutdown(
                    signal,
                    status,
                    signalled.clone(),
                )?;
                signal_hook::flag::register(signal, signalled.clone())?;
            }
        }
        Ok(Self { signalled, ticket: None })
    }

    pub fn is_asked(&self) -> bool {
        self.signalled.load(Ordering::SeqCst) || self.ticket.as_ref().is_some_and(|t| !t.exists())
    }

    /// Polls until `is_ready` holds, and returns true. Returns false if a request to stop comes
    /// first.
    pub fn wait_until(&self, mut is_ready: impl FnMut() -> bool) -> bool {
        while !is_ready() {
            if self.is_asked() {
                return false;
            }
            std::thread::sleep(TICK);
        }
        true
    }

    /// Runs a command and waits for it. The child gets one SIGTERM if we are asked to stop, or are
    /// killed. It does not get the terminal's signals, since a second signal would keep it from
    /// finishing its result.
    pub fn run(&self, command: &mut Command) -> io::Result<ExitStatus> {
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let mut child = tool::in_own_session(command).spawn()?;
        if !self.wait_until(|| !matches!(child.try_wait(), Ok(None))) {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
        }
        child.wait()
    }
}
