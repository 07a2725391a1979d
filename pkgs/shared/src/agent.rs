//! The contract between a platform and the agent in its target.
//!
//! A checkpoint holds a running agent, which later releases have to talk to. So add variants at the
//! end of an enum, and change no variant and no struct.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::files::Change;
use crate::mappings;
use crate::monitor::{Monitor, Source};

/// The virtio-serial port that carries these messages.
pub const PORT: &str = "zerosim.agent";
/// The initramfs folder whose files the agent loads as modules, in name order.
pub const MODULES_DIR: &str = "modules";
/// Where a target sees the guest's own programs. They are linked against this path.
pub const GUEST_DIR: &str = "/run/0sim/guest";
/// Where a target sees its part of the result directory.
pub const RESULT_DIR: &str = "/run/0sim/out";
/// A program in a target stays connected to this socket for as long as it is measuring.
pub const PHASE_SOCKET: &str = "/run/0sim/phase";
/// Starts the console line of an agent that cannot go on.
pub const FAILURE_PREFIX: &str = "0sim-agent: ";
/// In a quiet boot, the console shows only what is more urgent than this: warnings and worse.
pub const QUIET_LOGLEVEL: u8 = 5;

/// The job that the target lives for. The rest come from `0sim exec` and `--forward`.
pub const MAIN_JOB: JobId = 0;
/// How many chunks of output one of the rest may have on their way. So a slow reader holds up its
/// own job, and not the channel.
pub const JOB_WINDOW: usize = 8;

pub type JobId = u32;

/// What a target has to arrange before its command starts. Paths are those of the user's machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub guest_dir: OsString,
    /// Its kernel's `lib/modules/RELEASE`.
    pub modules_dir: Option<OsString>,
    /// The writable folders, none of which is inside another.
    pub shares: Vec<OsString>,
    /// If it has a network, that is 10.0.N.0/24.
    pub subnet: Option<u8>,
    /// Whether idle time will be skipped all through the command.
    pub skips_idle: bool,
    /// Whether the console has been kept quiet, and is owed a [`FromAgent::BootLog`].
    pub boots_quietly: bool,
    /// No two have the same source.
    pub monitors: Vec<Monitor>,
    /// The user's.
    pub umask: u32,
    /// The user's time since 1970, as the target is told to start.
    pub time_of_day: Duration,
    /// Whether the user is not root, and so cannot read the machine's `/etc/shadow`.
    pub is_unprivileged: bool,
    /// Whether a command that succeeds ends in [`FromAgent::Parked`].
    pub parks: bool,
    /// Whether a profiler needs [`FromAgent::Mappings`].
    pub is_profiled: bool,
}

/// One of a process's resource limits. `resource` is its number in Linux.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ResourceLimit {
    pub resource: u32,
    pub soft: u64,
    pub hard: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// A command for a target to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    /// Run it on a terminal of this size, instead of on pipes.
    pub terminal: Option<TerminalSize>,
    /// Give it one pipe for both its output and its errors, which keeps their order.
    pub merges_output: bool,
    /// Whom to run it as, instead of root.
    pub user: Option<User>,
    pub limits: Vec<ResourceLimit>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// The answer to [`FromAgent::Booted`]. In a restored target, a job with no command stands for
    /// the one that was running.
    Start(Box<Setup>, Job),
    Exec(JobId, Job),
    /// Starts a job that is a connection to this TCP port of the target's loopback interface.
    Connect(JobId, u16),
    Job(JobId, ToJob),
    /// These files have changed on the user's machine. It comes before an `Exec`.
    Changed(Vec<Change>),
    /// The run is being ended early. The agent stops every process, and keeps the command's files.
    WrapUp,
    /// The target is about to be saved. The agent answers with [`FromAgent::Frozen`] and the same
    /// number, and then sends nothing on either port until it gets one of the next two.
    Freeze(u32),
    Thaw,
    /// The target is a restored one. The agent then says [`FromAgent::Booted`] again.
    Restored {
        seed: [u8; 32],
    },
}

/// This and [`FromJob`] also pass between a run and a `0sim exec` of a later release.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToJob {
    /// The answer to [`FromJob::WantsStdin`]. Empty at the end of the input.
    Stdin(#[serde(with = "serde_bytes")] Vec<u8>),
    Resize(TerminalSize),
    /// A chunk of output has left the [`JOB_WINDOW`].
    Taken,
    /// Whoever started it has gone.
    HangUp,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromAgent {
    Booted {
        kernel: String,
        /// The usable RAM in the firmware's map, if the kernel shows it.
        memory_bytes: Option<u64>,
        /// Where KASLR has put the kernel's `_text`.
        text_address: Option<u64>,
    },
    /// Something that bears on the result, as a sentence.
    Warning(String),
    /// Comes every second of target time, or every ten that are skipped, so a target that sends none has hung.
    Pulse {
        used_bytes: u64,
        idle: bool,
    },
    /// The target's own account of its time, in nanoseconds, as its command ends. What the agent
    /// does after this is not measured.
    Uptime(u64),
    /// Follows `Uptime`, once the files have been copied.
    Kept(Option<KeptFiles>),
    Job(JobId, FromJob),
    Stage(Stage),
    /// A piece of what a quiet boot has kept off the console.
    BootLog(#[serde(with = "serde_bytes")] Vec<u8>),
    /// More of the kernel's log, in the console's form, whether or not the console has had it.
    KernelLog(String),
    /// More of a monitor's CSV file.
    Samples(Source, String),
    Frozen(u32),
    /// Comes in place of the main job's exit. What the command has left running is still there.
    Parked,
    Mappings(Vec<mappings::Change>),
    /// A module may have been loaded or unloaded.
    ModulesChanged,
    /// By how much each counter of `/proc/vmstat` has changed over the command.
    Vmstat(Vec<(String, i64)>),
}

/// What the target wrote under its working directory, and the agent has copied to the result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptFiles {
    /// The folder in the result that has them.
    pub folder: String,
    pub files: u64,
    pub bytes: u64,
    /// The files that were over the limits, or could not be copied.
    pub left_files: u64,
    pub left_bytes: u64,
}

/// How far the main job has got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Running,
    Measuring,
    Over,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromJob {
    /// Input is pulled, so that a command which reads none never clogs the channel.
    WantsStdin,
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    /// All output has been sent. After the main job, all files have been written too.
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
