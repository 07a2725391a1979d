//! The messages between a run and its session on the platform.

use serde::{Deserialize, Serialize};
use zerosim_shared::agent::{Exit, FromAgent, ToAgent};

use crate::settings::Target;

/// The virtio-serial port that carries them to an embedded platform.
pub const PORT: &str = "zerosim.platform";

#[derive(Serialize, Deserialize)]
pub enum Control {
    /// The answer to [`Event::Ready`].
    Run(Box<Target>),
    Agent(ToAgent),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Ready(Facts),
    Console(#[serde(with = "serde_bytes")] Vec<u8>),
    Agent(FromAgent),
    Sample(Sample),
    /// The last message.
    Ended(Ending),
}

/// What a platform says of itself.
#[derive(Default, Serialize, Deserialize)]
pub struct Facts {
    pub kernel: String,
    pub zswap_pool: String,
    pub zswap_compressor: String,
    pub swap_devices: Vec<String>,
}

/// Totals and peaks since the target was launched.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    pub target_s: f64,
    pub hidden_s: f64,
    pub peak_skew_s: f64,
    pub memory: PlatformMemory,
}

/// These are the whole platform's, since much of a target's cost is charged to no cgroup. They go
/// into `result.json` under these names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PlatformMemory {
    pub platform_peak_bytes: u64,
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
    /// As [`Control::Stop`] asked.
    Stopped,
    /// The target reset or powered off, as it does after a panic.
    Reset,
    PlatformOutOfMemory,
    PlatformDiskFull,
    Failed(String),
}
