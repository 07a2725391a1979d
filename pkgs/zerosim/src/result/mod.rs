//! The result directory and its `result.json`. docs/results.md describes both.

pub mod kernel_events;
pub mod metrics;
pub mod outbox;
pub mod settle;
pub mod threshold;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use self::kernel_events::KernelEvent;
use self::metrics::Metrics;
use crate::budget::{Budget, Gauge, Level};
use crate::cli::spec::Spec;
use crate::clock::account::ClockRecord;
use crate::cores::Cores;
use crate::digests::Digests;
use crate::files::{self, Readers};
use crate::limits::Refusal;
use crate::protocol::PlatformMemory;
use crate::settings::{Clock, Engine};
use crate::slow::memory::meter::Charged;

pub const FORMAT: u32 = 1;
pub const CONSOLE_LOG: &str = "console.log";
pub const PLATFORM_LOG: &str = "platform.log";
pub const RESULT_JSON: &str = "result.json";
/// There while the target lives.
pub const SCRATCH_DISK: &str = ".scratch-disk";
pub const DEFAULT_PARENT: &str = "0sim-results";
/// More than a `result.json` with many traces takes.
const SPARE_BYTES: usize = 1 << 20;
const MAX_SYNCED: usize = 1000;

/// Our own exit statuses.
pub mod status {
    /// A `--fail-if` has.
    pub const MATCHED: u8 = 1;
    pub const REFUSED: u8 = 2;
    pub const TARGET_DIED: u8 = 123;
    pub const TIMEOUT: u8 = 124;
    pub const SIMULATOR: u8 = 125;
    pub const NOT_EXECUTABLE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
    pub const INTERRUPTED: u8 = 130;
    /// As if by SIGPIPE.
    pub const PIPE_CLOSED: u8 = 141;
}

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
    pub slow_memory: Option<SlowMemoryRecord>,
    pub slow_disk: Option<SlowDiskRecord>,
    pub warnings: Vec<String>,
    pub spec: Spec,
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

pub struct ResultDir {
    /// As the user would write it.
    pub shown: PathBuf,
    pub real: PathBuf,
    /// A target that shares a folder above could make `real` lead elsewhere.
    folder: File,
    /// Tells [`settle`] and `0sim console` that the run lives.
    _lock: File,
    /// Holds space for the last `result.json`, in case the disk fills.
    spare: Option<File>,
    /// The names of the files that we write.
    own: RefCell<Vec<String>>,
}

impl ResultDir {
    pub fn new_name(name: Option<&str>) -> String {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        now.replace([':', '-'], "") + &name.map(|name| format!("-{name}")).unwrap_or_default()
    }

    /// Where a run would write, without creating anything.
    pub fn choose(out: Option<&Path>, name: Option<&str>) -> Result<PathBuf, Refusal> {
        let path = std::path::absolute(out.unwrap_or(DEFAULT_PARENT.as_ref())).unwrap_or_default();
        let nearest = path.ancestors().filter(|p| p.is_dir()).find_map(|p| File::open(p).ok());
        let gauge = nearest.and_then(|folder| Gauge::file_system(Budget::Results, folder).ok());
        if let Some(gauge) = gauge.filter(|gauge| gauge.level() >= Level::Short) {
            return Err(Refusal::ResultsDiskFull(gauge));
        }
        let Some(out) = out else {
            return Ok(Path::new(DEFAULT_PARENT).join(Self::new_name(name)));
        };
        match fs::read_dir(out).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(Refusal::OutInUse(out.into())),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Refusal::OutUnusable(out.into(), error))
            }
            _ => Ok(out.into()),
        }
    }

    /// Takes `path` for this run. If another has just taken it, `may_rename` adds a number.
    pub fn claim(path: &Path, may_rename: bool) -> Result<Self, Refusal> {
        let mut shown = path.to_owned();
        for attempt in 2.. {
            let claimed = fs::create_dir_all(&shown)
                .and_then(|()| File::create_new(shown.join(CONSOLE_LOG)))
                .and_then(|console| Ok((console, File::open(&shown)?, shown.canonicalize()?)));
            match claimed {
                Ok((console, folder, real)) => {
                    // A file system without locks, or without room, is no reason not to run.
                    let _ = flock(&console, FlockOperation::LockExclusive);
                    let spare = tempfile::tempfile_in(&real).ok();
                    let _ = spare.as_ref().map(|mut spare| spare.write_all(&noise()));
                    let own = RefCell::new([RESULT_JSON, CONSOLE_LOG].map(Into::into).into());
                    return Ok(Self { shown, real, folder, _lock: console, spare, own });
                }
                Err(error) if error.kind() != ErrorKind::AlreadyExists || !shown.is_dir() => {
                    return Err(Refusal::OutUnusable(shown, error));
                }
                Err(_) if may_rename => shown = format!("{}.{attempt}", path.display()).into(),
                Err(_) => break,
            }
        }
        Err(Refusal::OutInUse(shown))
    }

    fn path(&self, name: &str) -> PathBuf {
        files::short_path(&self.folder).join(name)
    }

    /// A target that shares a folder above could plant a link. So call this before it starts.
    pub fn log(&self, name: &str) -> io::Result<File> {
        self.own.borrow_mut().push(name.into());
        File::options().read(true).append(true).create(true).open(self.path(name))
    }

    /// The same, for its owner's eyes only.
    pub fn private_log(&self, name: &str) -> io::Result<File> {
        self.own.borrow_mut().push(name.into());
        File::options().append(true).create_new(true).mode(0o600).open(self.path(name))
    }

    /// Also before the target starts.
    pub fn create_outbox(&self) -> io::Result<()> {
        fs::create_dir(self.path(outbox::FOLDER))
    }

    pub fn mirror_outbox(&self) {
        outbox::mirror(&self.path(""), |name| self.is_own(name));
    }

    fn is_own(&self, name: &str) -> bool {
        self.own.borrow().iter().any(|own| own == name)
    }

    /// Also before the target starts.
    pub fn create_scratch_disk(&self, bytes: u64) -> io::Result<()> {
        self.private_log(SCRATCH_DISK)?.set_len(bytes)
    }

    pub fn save(&self, record: &Record) -> io::Result<()> {
        let text = serde_json::to_string_pretty(record)? + "\n";
        files::publish(&self.path(RESULT_JSON), &text, Readers::AsUmaskSays)
    }

    /// Takes in what the command has reported, and makes all that it wrote outlast a power cut. So a
    /// result that says `ok` is whole.
    pub fn collect(&self, record: &mut Record) {
        record.warnings.extend(outbox::unpack(&self.path("")));
        let (metrics, fault) = metrics::of_result(&self.path(""));
        record.metrics = metrics;
        record.warnings.extend(fault);
        let entries = fs::read_dir(self.path("")).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name() != SCRATCH_DISK).take(MAX_SYNCED) {
            let _ = files::open_plain(&entry.path()).and_then(|file| file.sync_data());
        }
    }

    /// Gives back the space that was only for the run's duration, and saves for the last time.
    pub fn finish(&mut self, record: &Record) -> io::Result<()> {
        self.spare = None;
        // A run that failed early has not collected.
        let _ = fs::remove_dir(self.path(outbox::FOLDER));
        if self.is_own(SCRATCH_DISK) {
            let _ = fs::remove_file(self.path(SCRATCH_DISK));
        }
        self.save(record)
    }
}

/// A file system that compresses would keep zeros in no space at all.
fn noise() -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(SPARE_BYTES).collect()
}
