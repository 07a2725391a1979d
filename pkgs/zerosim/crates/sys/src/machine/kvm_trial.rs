//! Remembers, until this machine reboots, whether a trial of nested KVM has worked on it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::boot_id;
use crate::files::{self, Readers};

/// Whether the trial worked, with the reason if it did not.
pub type Outcome = Result<(), String>;

#[derive(Serialize, Deserialize)]
struct Stored {
    boot_id: String,
    outcome: Outcome,
}

/// Returns the file that stores the outcome. It is named after this machine, as the machines of a
/// cluster share their users' homes.
fn path() -> io::Result<PathBuf> {
    let name = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    Ok(files::state_dir("kvm-trials")?.join(format!("{name}.json")))
}

fn read(path: &Path, boot_id: &str) -> Option<Outcome> {
    let stored: Stored = files::read_json(&File::open(path).ok()?).ok()?;
    (stored.boot_id == boot_id).then_some(stored.outcome)
}

/// Returns the outcome of an earlier trial since this machine booted, if there was one.
pub fn remembered() -> Option<Outcome> {
    read(&path().ok()?, &boot_id())
}

/// The right to make a trial. One process has it at a time.
pub struct Turn {
    path: PathBuf,
    _lock: File,
}

impl Turn {
    pub fn take() -> io::Result<Self> {
        let path = path()?;
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let lock = File::create(path.with_extension("lock"))?;
        flock(&lock, FlockOperation::LockExclusive)?;
        Ok(Self { path, _lock: lock })
    }

    pub fn remember(self, outcome: &Outcome) -> io::Result<()> {
        let stored = Stored { boot_id: boot_id(), outcome: outcome.clone() };
        files::publish(&self.path, &serde_json::to_string(&stored)?, Readers::AsUmaskSays)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_holds_for_one_boot() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(read(file.path(), "first"), None);
        let stored = Stored { boot_id: "first".into(), outcome: Err("it hung".into()) };
        serde_json::to_writer(&file, &stored).unwrap();
        assert_eq!(read(file.path(), "first"), Some(stored.outcome));
        assert_eq!(read(file.path(), "second"), None);
    }
}
