//! How a run's end becomes an outcome, an exit status and a message.

use std::io::{self, ErrorKind};
use std::process::ExitStatus;
use std::time::Duration;

use zerosim_model::budget::{Gauge, Holdings};
use zerosim_model::protocol::Ending;
use zerosim_model::result::{CONSOLE_LOG, Outcome, PLATFORM_LOG};
use zerosim_model::settings::Platform;
use zerosim_model::text::tame;
use zerosim_shared::agent::{Exit, FAILURE_PREFIX};
use zerosim_sys::status;
use zerosim_sys::tool::signal_name;

use super::shortage;
use crate::console::{self, PANIC, after};
use crate::embedded;

/// What the console shows when the kernel's decompressor fails, and after halt(8). Neither ends
/// QEMU.
const HALTED: [&[u8]; 2] = [b" -- System halted", b"reboot: System halted"];
const OUT_OF_MEMORY: [&str; 3] = ["Out of memory", "deadlocked on memory", "Failed to allocate"];

/// Why we end a run ourselves.
#[derive(Debug)]
pub enum Stop {
    Signal(i32),
    /// The user has run `0sim stop`.
    Asked,
    /// The guard has paused a run in the foreground, which nobody would resume.
    Paused(Gauge, Holdings),
    ResultsDiskFull(io::Error),
    Timeout(Duration),
    OutputClosed,
    Halted,
    /// The command has succeeded, and the target has been saved.
    Saved,
    Error(String),
}

impl Stop {
    /// Whether the last `new` bytes of a console say that the target has stopped for good.
    pub fn from_console(console: &[u8], new: usize) -> Option<Self> {
        let found = HALTED.iter().any(|sign| {
            let recent = &console[console.len().saturating_sub(new + sign.len() - 1)..];
            recent.windows(sign.len()).any(|window| window == *sign)
        });
        found.then_some(Self::Halted)
    }

    pub fn cannot_save(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::ResultsDiskFull(error),
            _ => Self::Error(format!("cannot write the result: {error}")),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    pub status: u8,
    pub message: Option<String>,
    pub trace: Option<String>,
}

impl Verdict {
    fn new(outcome: Outcome, status: u8, message: impl AsRef<str>) -> Self {
        Self { outcome, status, message: Some(tame(message.as_ref())), trace: None }
    }

    fn out_of_budget(message: impl AsRef<str>) -> Self {
        Self::new(Outcome::OutOfBudget, status::SIMULATOR, message)
    }

    pub fn error(message: impl AsRef<str>) -> Self {
        Self::new(Outcome::SimulatorError, status::SIMULATOR, message)
    }

    pub fn stopped(stop: Stop, platform: &Platform) -> Self {
        let interrupted = |why: String| Self::new(Outcome::Interrupted, status::INTERRUPTED, why);
        match stop {
            Stop::Signal(signal) => interrupted(format!("interrupted by {}", signal_name(signal))),
            Stop::Asked => interrupted("interrupted by 0sim stop".into()),
            Stop::Paused(gauge, holdings) => {
                Self::out_of_budget(shortage::explain(gauge, holdings, platform))
            }
            Stop::ResultsDiskFull(error) => {
                Self::out_of_budget(format!("the results disk is full: {error}"))
            }
            Stop::OutputClosed => {
                interrupted("interrupted: nobody reads the output any more".into())
            }
            Stop::Timeout(limit) => {
                let message = format!("timed out after {}", humantime::format_duration(limit));
                Self::new(Outcome::Timeout, status::TIMEOUT, message)
            }
            Stop::Halted => {
                let message =
                    format!("the target halted before its command ended; see {CONSOLE_LOG}");
                Self::new(Outcome::Panic, status::TARGET_DIED, message)
            }
            Stop::Saved => Self::exited(Exit::Code(0)),
            Stop::Error(message) => Self::error(message),
        }
    }

    pub fn ended(ending: Ending, console: &str) -> Self {
        match ending {
            Ending::Exited(exit) => Self::exited(exit),
            Ending::Reset => Self::reset(console),
            Ending::PlatformOutOfMemory => {
                Self::out_of_budget("the platform ran out of memory, and killed the target")
            }
            Ending::Failed(message) => Self::error(message),
            Ending::Stopped => Self::error("the platform stopped the target unasked"),
        }
    }

    /// Returns the verdict for a platform that has gone away without reporting an end.
    pub fn lost(qemu: Option<ExitStatus>, log: &str) -> Self {
        let clue = embedded::cause_of_death(qemu, log);
        Self::error(format!("the platform died: {clue}; see {PLATFORM_LOG}"))
    }

    pub fn exited(exit: Exit) -> Self {
        let silent = |outcome, status| Self { outcome, status, message: None, trace: None };
        match exit {
            Exit::Code(0) => silent(Outcome::Ok, 0),
            Exit::Code(status) => silent(Outcome::Failed, status),
            Exit::Signal(signal) => {
                let message = format!("the command was killed by {}", signal_name(signal.into()));
                Self::new(Outcome::Failed, signal.saturating_add(128), message)
            }
            Exit::OutOfMemory => {
                let message = format!("the target ran out of its own memory; see {CONSOLE_LOG}");
                Self::new(Outcome::Oom, status::TARGET_DIED, message)
            }
            Exit::NotFound(message) => Self::new(Outcome::Failed, status::NOT_FOUND, message),
            Exit::NotExecutable(message) => {
                Self::new(Outcome::Failed, status::NOT_EXECUTABLE, message)
            }
        }
    }

    fn reset(console: &str) -> Self {
        let (outcome, what) = match (after(console, PANIC), after(console, FAILURE_PREFIX)) {
            (Some(reason), _) if OUT_OF_MEMORY.iter().any(|sign| reason.contains(sign)) => {
                (Outcome::Oom, format!("ran out of its own memory: {reason}"))
            }
            (Some(reason), _) => (Outcome::Panic, format!("panicked: {reason}")),
            (None, Some(reason)) => {
                return Self::error(format!("the target's agent failed: {reason}"));
            }
            (None, None) => {
                (Outcome::Panic, "reset or powered off before its command ended".into())
            }
        };
        let message = format!("the target {what}; see {CONSOLE_LOG}");
        Self { trace: console::trace(console), ..Self::new(outcome, status::TARGET_DIED, message) }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_lost_platform_is_explained_by_its_log_or_by_how_its_qemu_ended() {
        let panic = "[1.0] Kernel panic - not syncing: oops\r\n";
        for (wait_status, log, text) in [
            (Some(libc::SIGSEGV), panic, "its QEMU was killed by SIGSEGV"),
            (Some(0), panic, "oops"),
            (Some(0), "", "it reset or powered off"),
            (Some(1 << 8), "", "its QEMU exited with status 1"),
            (None, "", "no reason given"),
        ] {
            let message = Verdict::lost(wait_status.map(ExitStatus::from_raw), log).message;
            assert_eq!(message, Some(format!("the platform died: {text}; see {PLATFORM_LOG}")));
        }
    }

    #[test]
    fn the_console_tells_why_a_target_reset() {
        for (console, outcome, status, text) in [
            ("[1.0] Kernel panic - not syncing: oops\r\n", Outcome::Panic, 123, "panicked: oops;"),
            (
                "Kernel panic - not syncing: System is deadlocked on memory",
                Outcome::Oom,
                123,
                "own",
            ),
            ("0sim-agent: no port\r\nreboot: Restarting", Outcome::SimulatorError, 125, "no port"),
            ("reboot: Power down", Outcome::Panic, 123, "powered off"),
            ("Kernel panic - not syncing: \x1b[2J", Outcome::Panic, 123, "panicked: ?[2J"),
        ] {
            let verdict = Verdict::ended(Ending::Reset, console);
            assert_eq!((verdict.outcome, verdict.status), (outcome, status), "{console}");
            assert!(verdict.message.unwrap().contains(text), "{console}");
        }
    }

    #[test]
    fn a_halt_is_seen_once_even_if_it_arrives_a_byte_at_a_time() {
        let console = b"[1.5] reboot: System halted\r\n";
        let seen = (1..=console.len()).filter_map(|end| Stop::from_console(&console[..end], 1));
        assert_eq!(seen.count(), 1);
    }

    #[test]
    fn a_command_that_exits_with_one_of_our_statuses_has_only_failed() {
        let verdict = Verdict::exited(Exit::Code(status::TIMEOUT));
        assert_eq!(
            (verdict.outcome, verdict.status, verdict.message),
            (Outcome::Failed, 124, None)
        );
        assert_eq!(Verdict::exited(Exit::Signal(11)).status, 139);
    }
}
