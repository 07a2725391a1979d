//! The contract between a platform and the agent in its target.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The virtio-serial port that carries these messages.
pub const PORT: &str = "zerosim.agent";
/// The 9p share with the root of the user's machine, read-only.
pub const MACHINE_TAG: &str = "machine";
/// The 9p share with the result directory.
pub const RESULT_TAG: &str = "result";
/// The initramfs folder whose files the agent loads as modules, in name order.
pub const MODULES_DIR: &str = "modules";
/// Where a target sees the guest's own programs. They are linked against this path.
pub const GUEST_DIR: &str = "/run/0sim/guest";
/// Where a target sees the result directory.
pub const RESULT_DIR: &str = "/run/0sim/out";
/// Starts the console line of an agent that cannot go on.
pub const FAILURE_PREFIX: &str = "0sim-agent: ";

/// The command for a target to run. Paths are those of the user's machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub guest_dir: OsString,
    /// Run it on a terminal of this size, instead of on pipes.
    pub terminal: Option<TerminalSize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// The answer to [`FromAgent::Booted`].
    Start(Job),
    /// The answer to [`FromAgent::WantsStdin`]. Empty at the end of the input.
    Stdin(#[serde(with = "serde_bytes")] Vec<u8>),
    Resize(TerminalSize),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromAgent {
    /// `memory_bytes` is the usable RAM in the firmware's map, if the kernel shows it.
    Booted {
        kernel: String,
        memory_bytes: Option<u64>,
    },
    /// The kernel lacks overlayfs, so the user's files are read-only.
    NoOverlay,
    /// Input is pulled, so that a command which reads none never clogs the channel.
    WantsStdin,
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A new peak in the bytes of RAM that the target has had in use.
    Touched(u64),
    /// The target's own account of its time, in nanoseconds, as its command ends.
    Uptime(u64),
    /// The last message: all output has been sent, and all files written.
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
    OutOfMemory,
    NotFound(String),
    NotExecutable(String),
}
