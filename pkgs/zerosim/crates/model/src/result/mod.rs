//! A run's `result.json`, and the names of the files beside it. docs/results.md describes them.

pub mod clock;
pub mod kernel_events;
pub mod metrics;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use zerosim_shared::agent::KeptFiles;
use zerosim_sys::cores::Cores;

use self::clock::ClockRecord;
use self::kernel_events::KernelEvent;
use self::metrics::Metrics;
use crate::digests::Digests;
use crate::profile::ProfileRecord;
use crate::protocol::PlatformMemory;
use crate::settings::{Clock, Engine};
use crate::slow::memory::Charged;

pub const FORMAT: u32 = 1;
pub const CONSOLE_LOG: &str = "console.log";
pub const PLATFORM_LOG: &str = "platform.log";
/// The configuration of the target's kernel.
pub const KERNEL_CONFIG: &str = "kernel.config";
/// Where each vCPU was when the run timed out.
pub const STACKS: &str = "stacks.txt";
pub const RESULT_JSON: &str = "result.json";
/// The file behind the target's scratch disk. It exists only while the target lives.
pub const SCRATCH_DISK: &str = ".scratch-disk";
pub const DEFAULT_PARENT: &str = "0sim-results";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Ok,
    Failed,
    Panic,
    Oom,
    Timeout,
    OutOfBudget,
    SimulatorError,
    Interrupted,
    #[default]
    Running,
}

/// The options that a run was given, keyed by their names.
pub type StoredSpec = serde_json::Map<String, serde_json::Value>;

#[derive(Default, Serialize)]
pub struct Record {
    pub format: u32,
    pub name: Option<String>,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub message: Option<String>,
    pub trace: Option<String>,
    pub paused: Option<String>,
    pub workload: Option<String>,
    pub metrics: Metrics,
    pub kernel_events: Vec<KernelEvent>,
    pub target: TargetRecord,
    pub platform: PlatformRecord,
    pub time: TimeRecord,
    pub clock: ClockRecord,
    pub memory: MemoryRecord,
    /// The change in the target's `/proc/vmstat` over the command.
    pub vmstat: BTreeMap<String, i64>,
    pub profile: Option<ProfileRecord>,
    pub slow_memory: Option<SlowMemoryRecord>,
    pub slow_disk: Option<SlowDiskRecord>,
    pub kept_files: Option<KeptFiles>,
    /// The checkpoint that the target came from, and the one that it was saved to.
    pub from: Option<CheckpointRecord>,
    pub saved: Option<CheckpointRecord>,
    pub warnings: Vec<String>,
    pub spec: StoredSpec,
    pub digests: Digests,
    pub provenance: Provenance,
}

#[derive(Default, Serialize)]
pub struct TargetRecord {
    pub memory_bytes: u64,
    pub cpus: u32,
    pub nodes: u32,
    pub kernel: String,
    pub append: String,
    pub clock: Clock,
    pub ground_truth: bool,
}

#[derive(Default, Serialize)]
pub struct PlatformRecord {
    pub name: Option<String>,
    pub engine: Engine,
    pub shadow_paging: bool,
    pub kernel: String,
    pub memory_bytes: u64,
    pub cpus: u32,
    pub cores: Option<Cores>,
    pub disk_bytes: Option<u64>,
    pub window_bytes: u64,
    pub zswap_pool: String,
    pub zswap_compressor: String,
    pub swap_devices: Vec<String>,
}

#[derive(Serialize)]
pub struct CheckpointRecord {
    pub path: String,
    pub id: String,
}

#[derive(Default, Serialize)]
pub struct TimeRecord {
    pub target_s: f64,
    pub wall_s: f64,
    pub hidden_s: f64,
    pub peak_skew_s: f64,
    pub boot_wall_s: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct MemoryRecord {
    pub touched_bytes: u64,
    #[serde(flatten)]
    pub platform: PlatformMemory,
}

#[derive(Serialize)]
pub struct SlowMemoryRecord {
    pub size_bytes: u64,
    pub read_s: Option<f64>,
    pub write_s: Option<f64>,
    pub bytes_per_s: Option<u64>,
    #[serde(flatten)]
    pub charged: Charged,
}

#[derive(Serialize)]
pub struct SlowDiskRecord {
    pub latency_s: f64,
    pub bytes_per_s: Option<u64>,
}

#[derive(Default, Serialize)]
pub struct Provenance {
    pub version: &'static str,
    pub started: String,
    pub boot_id: String,
    pub argv: Vec<String>,
    pub cwd: String,
    pub cpu_model: String,
    pub kernel_image: String,
    pub target_qemu: String,
}
