//! The messages between a run and its session on the platform. Both are of the same build.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zerosim_shared::agent::{Exit, FromAgent, JobId, ToAgent, ToJob};

use crate::budget::{Gauge, Standing};
use crate::checkpoint::Part;
use crate::clock::{Calibration, Reading};
use crate::profile::Report;
use crate::settings::{Swap, Target};
use crate::slow::memory::Charged;
use crate::swap::Summary;

#[derive(Serialize, Deserialize)]
pub enum Control {
    /// Starts a target. This and the next five are the possible answers to [`Event::Ready`].
    Run(Box<Target>),
    /// A piece of a file that the target boots from. All of them come before `Run`.
    Load(BootFile, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The extents of the next chunk of a checkpoint's memory. All of them come before `Run`.
    Chunk(Vec<Range<u64>>),
    /// Grows the platform's swap, after its disk has been enlarged.
    Grow(Swap),
    /// Measures what exits leak on this platform.
    Calibrate,
    /// Runs a tiny guest, to see whether the platform can run one at all.
    Try,
    Agent(ToAgent),
    /// Bytes from a debugger. An empty message means that the debugger has left.
    Gdb(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Presses this magic SysRq key on the target's console.
    Sysrq(u8),
    /// The answer to an [`Asker`]'s request: what was read, or an `errno`.
    Answer(Asker, Result<ByteBuf, i32>),
    /// The run has dealt with this many more bytes of events. See [`MAX_BACKLOG`].
    Taken(usize),
    Space(Space),
    Resume,
    /// Saves the target, as [`Event::Saving`]. It then stands still until `GoOn`.
    Save,
    GoOn,
    Stop,
}

/// The most bytes of events that a session sends before the run has dealt with them. It does not
/// count the requests of an [`Asker`], so a target keeps its files while nobody reads its output.
pub const MAX_BACKLOG: usize = 4 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum BootFile {
    Kernel,
    Initramfs,
    /// The state of a saved target's devices.
    Devices,
}

/// Who waits for an answer from the user's machine. Each has one request on its way at most.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Asker {
    Files,
    Disk,
    Memory,
}

/// A request to the scratch disk.
#[derive(Serialize, Deserialize)]
pub enum DiskRequest {
    Read { offset: u64, length: u32 },
    Write { offset: u64, data: ByteBuf },
    Discard { offset: u64, length: u32 },
}

/// The most bytes that one [`DiskRequest`] reads or writes.
pub const MAX_DISK_TRANSFER: u32 = 1 << 20;

/// The state of the file systems that a run writes to on the user's machine, for the guard.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Space {
    pub gauges: Vec<Gauge>,
    /// What the target has written to its result, its shares and its scratch disk.
    pub written_bytes: u64,
}

impl Control {
    pub fn job(id: JobId, message: ToJob) -> Self {
        Self::Agent(ToAgent::Job(id, message))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Ready(Facts),
    Console(#[serde(with = "serde_bytes")] Vec<u8>),
    Agent(FromAgent),
    Gdb(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A request of the target's to the server of the user's files, which the platform only carries.
    Files(#[serde(with = "serde_bytes")] Vec<u8>),
    Disk(DiskRequest),
    /// A restored target needs the chunk of its checkpoint's memory that has this number.
    Memory(u32),
    Saving(Part),
    Profile(Report),
    Sample(Sample),
    Calibrated(Calibration),
    Ended(Ending),
    /// An embedded platform sends this once the session's process has ended and freed all that it
    /// held.
    Gone,
}

/// What a platform says of itself.
#[derive(Default, Serialize, Deserialize)]
pub struct Facts {
    pub kernel: String,
    /// Identifies the processor, kernel and mitigations that a calibration is valid for.
    pub fingerprint: String,
    /// Each vulnerability of the platform's CPU, and what its kernel does about it.
    pub mitigations: Vec<(String, String)>,
    pub zswap_pool: String,
    pub zswap_compressor: String,
    pub swap: Summary,
    pub gauges: Vec<Gauge>,
    pub used_bytes: u64,
    pub oom_kills: u64,
}

/// A periodic report on a running target, with totals and peaks since it was launched.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    pub target_s: f64,
    pub hidden_s: f64,
    /// The state of the virtual clock, or `None` if the target is on the host's clock.
    pub clock: Option<Box<Reading>>,
    /// What slow memory has charged, or `None` if the target has no slow memory.
    pub charged: Option<Charged>,
    pub memory: PlatformMemory,
    /// How often the target has waited for a page from zswap or the disk.
    pub refaults: u64,
    /// The guard's last answer, or `None` while no guard answers.
    pub standing: Option<Standing>,
    /// How many of the [`Control::Resume`] messages `standing` reflects.
    pub resumes: u32,
}

/// The memory figures of a run. They cover the whole platform, since part of a target's cost is
/// charged to no cgroup. They go into `result.json` under these names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PlatformMemory {
    pub platform_peak_bytes: u64,
    pub overhead_peak_bytes: u64,
    pub pool_peak_bytes: u64,
    pub evicted_extents: u64,
    pub dropped_bytes: u64,
    pub compressed_bytes: u64,
    pub decompressed_bytes: u64,
    pub spilled_bytes: u64,
    pub unspilled_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Ending {
    Exited(Exit),
    /// The session has obeyed [`Control::Stop`], or has finished a [`Control::Grow`] or a
    /// [`Control::Try`].
    Stopped,
    /// The target reset or powered off, as it does after a panic.
    Reset,
    PlatformOutOfMemory,
    Failed(String),
}
