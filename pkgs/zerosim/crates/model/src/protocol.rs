//! The messages between a run and its session on the platform. Both are of the same build.

use serde::{Deserialize, Serialize};
use zerosim_shared::agent::{Exit, FromAgent, JobId, ToAgent, ToJob};

use crate::budget::{Gauge, Standing};
use crate::clock::{Calibration, Reading};
use crate::settings::{Swap, Target, View};
use crate::slow::memory::Charged;
use crate::swap::Summary;

#[derive(Serialize, Deserialize)]
pub enum Control {
    /// The answer to [`Event::Ready`].
    Run(Box<Target>, View),
    /// Another answer: the platform's disk has been enlarged.
    Grow(Swap),
    /// And another.
    Calibrate,
    /// And another: run a tiny guest, to see whether that works.
    Try,
    Agent(ToAgent),
    /// From a debugger, and empty when it has left.
    Gdb(#[serde(with = "serde_bytes")] Vec<u8>),
    Resume,
    Stop,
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
    Sample(Sample),
    Calibrated(Calibration),
    Ended(Ending),
    /// From an embedded platform, once it has back all that the session held.
    Gone,
}

/// What a platform says of itself.
#[derive(Default, Serialize, Deserialize)]
pub struct Facts {
    pub kernel: String,
    /// What a calibration holds for.
    pub fingerprint: String,
    /// Each flaw that its CPU has, and what its kernel does about it.
    pub mitigations: Vec<(String, String)>,
    pub zswap_pool: String,
    pub zswap_compressor: String,
    pub swap: Summary,
    pub gauges: Vec<Gauge>,
    pub used_bytes: u64,
    pub oom_kills: u64,
}

/// Totals and peaks since the target was launched.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    pub target_s: f64,
    pub hidden_s: f64,
    /// None on the host's clock.
    pub clock: Option<Box<Reading>>,
    /// None without slow memory.
    pub charged: Option<Charged>,
    pub memory: PlatformMemory,
    /// How often the target has waited for a page from zswap or the disk.
    pub refaults: u64,
    /// None while no guard answers.
    pub standing: Option<Standing>,
    /// How many of the [`Control::Resume`] messages `standing` reflects.
    pub resumes: u32,
}

/// These are the whole platform's, since part of a target's cost is charged to no cgroup. They go
/// into `result.json` under these names.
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
    /// As [`Control::Stop`] asked, or with [`Control::Grow`] or [`Control::Try`] done.
    Stopped,
    /// The target reset or powered off, as it does after a panic.
    Reset,
    PlatformOutOfMemory,
    Failed(String),
}
