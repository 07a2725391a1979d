//! The result directory and its `result.json`. docs/results.md describes both.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;

use crate::limits::Refusal;
use crate::protocol::PlatformMemory;
use crate::settings::{Clock, Engine};

pub const FORMAT: u32 = 1;
pub const CONSOLE_LOG: &str = "console.log";
pub const PLATFORM_LOG: &str = "platform.log";
const DEFAULT_PARENT: &str = "0sim-results";

/// Our own exit statuses.
pub mod status {
    pub const REFUSED: u8 = 2;
    pub const TARGET_DIED: u8 = 123;
    pub const TIMEOUT: u8 = 124;
    pub const SIMULATOR: u8 = 125;
    pub const NOT_EXECUTABLE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
    pub const INTERRUPTED: u8 = 130;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
    Running,
}

#[derive(Serialize)]
pub struct Record {
    pub format: u32,
    pub name: Option<String>,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub message: Option<String>,
    pub target: TargetRecord,
    pub platform: PlatformRecord,
    pub time: TimeRecord,
    pub memory: MemoryRecord,
    pub warnings: Vec<String>,
    pub provenance: Provenance,
}

#[derive(Serialize)]
pub struct TargetRecord {
    pub memory_bytes: u64,
    pub cpus: u32,
    pub kernel: String,
    pub clock: Clock,
    pub ground_truth: bool,
}

#[derive(Serialize)]
pub struct PlatformRecord {
    pub engine: Engine,
    pub kernel: String,
    pub memory_bytes: u64,
    pub cpus: u32,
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
pub struct Provenance {
    pub version: &'static str,
    pub started: String,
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
}

impl ResultDir {
    pub fn new_name(name: Option<&str>) -> String {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        now.replace([':', '-'], "") + &name.map(|name| format!("-{name}")).unwrap_or_default()
    }

    /// Where a run would write, without creating anything.
    pub fn choose(out: Option<&Path>, name: Option<&str>) -> Result<PathBuf, Refusal> {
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
                .and_then(|_| shown.canonicalize());
            match claimed {
                Ok(real) => return Ok(Self { shown, real }),
                Err(error) if error.kind() != ErrorKind::AlreadyExists || !shown.is_dir() => {
                    return Err(Refusal::OutUnusable(shown, error));
                }
                Err(_) if may_rename => shown = format!("{}.{attempt}", path.display()).into(),
                Err(_) => break,
            }
        }
        Err(Refusal::OutInUse(shown))
    }

    /// The target can write here too, and could plant a link. So call this before it starts.
    pub fn log(&self, name: &str) -> io::Result<File> {
        File::options().read(true).append(true).create(true).open(self.real.join(name))
    }

    /// Replaces `result.json` by a rename, so that it is always whole.
    pub fn save(&self, record: &Record) -> io::Result<()> {
        let mut builder = tempfile::Builder::new();
        let mut file =
            builder.permissions(Permissions::from_mode(0o666)).tempfile_in(&self.real)?;
        file.write_all((serde_json::to_string_pretty(record)? + "\n").as_bytes())?;
        file.persist(self.real.join("result.json"))?;
        Ok(())
    }
}
