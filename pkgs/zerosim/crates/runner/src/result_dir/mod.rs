//! The directory that a run writes its result in. docs/results.md describes it.

mod outbox;
pub mod recover;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{FlockOperation, OFlags, flock};
use zerosim_model::budget::{Budget, Gauge, Level};
use zerosim_model::result::{
    CONSOLE_LOG, DEFAULT_PARENT, RESULT_JSON, Record, SCRATCH_DISK, metrics,
};
use zerosim_model::settings::OUTBOX;
use zerosim_platform::budget;
use zerosim_sys::files::{self, BadOut, Readers};

/// The space that is held back for the last `result.json`. It is more than one with many traces
/// takes.
const SPARE_BYTES: usize = 1 << 20;
const MAX_SYNCED: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum OutError {
    #[error("{} is not empty; choose another --out, as a result is never overwritten", .0.display())]
    InUse(PathBuf),
    #[error(transparent)]
    Unusable(#[from] BadOut),
    #[error("{0}; free some space, or choose another --out")]
    DiskFull(Gauge),
}

pub struct ResultDir {
    /// The directory's path, as the user would write it.
    pub shown: PathBuf,
    pub real: PathBuf,
    /// An open handle on the directory. Files are reached through it, since a target that shares a
    /// folder above could make `real` lead elsewhere.
    folder: File,
    /// The lock on `console.log`, which tells [`recover`] and `0sim console` that the run lives.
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
    pub fn choose(out: Option<&Path>, name: Option<&str>) -> Result<PathBuf, OutError> {
        let path = std::path::absolute(out.unwrap_or(DEFAULT_PARENT.as_ref())).unwrap_or_default();
        let nearest = path.ancestors().filter(|p| p.is_dir()).find_map(|p| File::open(p).ok());
        let gauge = nearest.and_then(|folder| budget::file_system(Budget::Results, folder).ok());
        if let Some(gauge) = gauge.filter(|gauge| gauge.level() >= Level::Short) {
            return Err(OutError::DiskFull(gauge));
        }
        let Some(out) = out else {
            return Ok(Path::new(DEFAULT_PARENT).join(Self::new_name(name)));
        };
        match fs::read_dir(out).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(OutError::InUse(out.into())),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(BadOut(out.into(), error).into())
            }
            _ => Ok(out.into()),
        }
    }

    /// Takes `path` for this run. If another run has just taken it, this fails, or adds a number to
    /// the name if `may_rename` is set.
    pub fn claim(path: &Path, may_rename: bool) -> Result<Self, OutError> {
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
                    return Err(BadOut(shown, error).into());
                }
                Err(_) if may_rename => shown = format!("{}.{attempt}", path.display()).into(),
                Err(_) => break,
            }
        }
        Err(OutError::InUse(shown))
    }

    fn path(&self, name: &str) -> PathBuf {
        files::short_path(&self.folder).join(name)
    }

    /// Opens a log in the directory for appending. Call this before the target starts, since a
    /// target that shares a folder above could plant a link.
    pub fn log(&self, name: &str) -> io::Result<File> {
        self.own.borrow_mut().push(name.into());
        File::options().read(true).append(true).create(true).open(self.path(name))
    }

    /// Creates a log like [`Self::log`], but one that only its owner can read.
    pub fn private_log(&self, name: &str) -> io::Result<File> {
        self.own.borrow_mut().push(name.into());
        File::options().append(true).create_new(true).mode(0o600).open(self.path(name))
    }

    /// Returns a log whose file is created only when something is written to it.
    pub fn late_log(&self, name: &str) -> io::Result<LateLog> {
        self.own.borrow_mut().push(name.into());
        Ok(LateLog { folder: self.folder.try_clone()?, name: name.into(), file: None })
    }

    /// Creates the folder that the target writes to. Call this before the target starts.
    pub fn create_outbox(&self) -> io::Result<File> {
        fs::create_dir(self.path(OUTBOX)).and_then(|()| files::open_folder(&self.path(OUTBOX)))
    }

    pub fn mirror_outbox(&self) {
        outbox::mirror(&self.path(""), |name| self.is_own(name));
    }

    fn is_own(&self, name: &str) -> bool {
        self.own.borrow().iter().any(|own| own == name)
    }

    /// Creates the sparse file behind the scratch disk. Call this before the target starts.
    pub fn create_scratch_disk(&self, bytes: u64) -> io::Result<File> {
        self.private_log(SCRATCH_DISK)?.set_len(bytes)?;
        files::open_untrusted(&self.folder, SCRATCH_DISK, OFlags::RDWR)
    }

    pub fn save(&self, record: &Record) -> io::Result<()> {
        let text = serde_json::to_string_pretty(record)? + "\n";
        files::publish(&self.path(RESULT_JSON), &text, Readers::AsUmaskSays)
    }

    /// Gathers the command's files and metrics, and flushes the files to disk. A result that says
    /// `ok` is thus whole even after a power cut.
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

    /// Frees the spare space and the scratch disk, and saves the record for the last time.
    pub fn finish(&mut self, record: &Record) -> io::Result<()> {
        self.spare = None;
        // The outbox is still there if the run failed before `collect`.
        let _ = fs::remove_dir(self.path(OUTBOX));
        if self.is_own(SCRATCH_DISK) {
            let _ = fs::remove_file(self.path(SCRATCH_DISK));
        }
        self.save(record)
    }
}

pub struct LateLog {
    folder: File,
    name: String,
    file: Option<File>,
}

impl LateLog {
    /// Replaces all that the file holds, in one step.
    pub fn publish(&self, text: &str) -> io::Result<()> {
        files::publish(
            &files::short_path(&self.folder).join(&self.name),
            text,
            Readers::AsUmaskSays,
        )
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => files::replace(&files::short_path(&self.folder).join(&self.name))?,
        };
        self.file.insert(file).write_all(bytes)
    }
}

/// Returns random bytes for the spare file. A file system that compresses would keep zeros in no
/// space at all.
fn noise() -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(SPARE_BYTES).collect()
}
