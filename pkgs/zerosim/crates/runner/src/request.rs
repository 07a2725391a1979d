//! What a command asks of a run, on the socket in its registration. See [`zerosim_sys::wire`].

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use zerosim_model::budget::Gauge;
use zerosim_shared::agent::TerminalSize;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Stop,
    Resume,
    /// Asks which kernel the target runs, once it has booted or has hung.
    Kernel,
    /// The same, at once.
    KernelSoFar,
    /// Runs a command in the target. Once that is granted, the socket carries `ToJob` and
    /// `FromJob`.
    Exec(Command),
    /// Attaches a debugger. Once that is granted, the socket carries gdb's remote protocol.
    Gdb,
    Sysrq(u8),
    /// Saves the target in a new folder, whose path is absolute. With `and_stop`, the run then ends.
    Checkpoint {
        path: OsString,
        and_stop: bool,
    },
}

/// A command to run in a target. It gets the environment that the target was started with, and not
/// the caller's, since the run may be another user's.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub cwd: OsString,
    pub terminal: Option<TerminalSize>,
    pub term: Option<OsString>,
    pub merges_output: bool,
    /// Whether to run it as root even if the target's command runs as the user.
    pub as_root: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Granted,
    Declined(String),
    StillPaused(Gauge),
    Kernel(RunningKernel),
    /// What was asked for has gone wrong, for this reason.
    Failed(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunningKernel {
    pub release: String,
    /// The bzImage. A run of an older release does not tell it.
    #[serde(default)]
    pub image: Option<OsString>,
    pub vmlinux: Option<OsString>,
    /// Where KASLR has put `_text`.
    pub text_address: Option<u64>,
}
