//! Each run on an appliance lists itself, for `0sim status` and the metrics.
//!
//! A listing is a folder that its run keeps locked, so the kernel says whether it is live. Any
//! member of the group can write one, and root reads them, so a reader trusts none of it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::declared::{self, Declared};
use super::{LISTINGS_DIR, open_folder, publish, read_untrusted};
use crate::cli;
use crate::result::Record;

const FILE: &str = "run.json";

/// A run may outlive an upgrade of its readers, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub name: String,
    pub pid: u32,
    pub booted: bool,
    pub memory_bytes: u64,
    pub touched_bytes: u64,
    pub target_s: f64,
    pub hidden_s: f64,
    pub result: String,
    /// The settings that it started with, if it is a declared target.
    pub declared: Option<declared::Target>,
}

impl Entry {
    pub fn restart_pending(&self, now: &Declared) -> bool {
        let settings = self.declared.as_ref().zip(now.targets.get(&self.name));
        settings.is_some_and(|(then, now)| then.differs_from(now))
    }
}

pub struct Listing {
    entry: Entry,
    folder: TempDir,
    _lock: File,
}

impl Listing {
    pub fn create(
        record: &Record,
        result: &Path,
        declared: Option<&declared::Target>,
    ) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(LISTINGS_DIR)?;
        let lock = File::open(&folder)?;
        flock(&lock, FlockOperation::LockExclusive)?;
        lock.set_permissions(Permissions::from_mode(0o755))?;
        let pid = std::process::id();
        let entry = Entry {
            name: record.name.clone().unwrap_or(format!("run-{pid}")),
            pid,
            memory_bytes: record.target.memory_bytes,
            result: result.to_string_lossy().into(),
            declared: declared.cloned(),
            ..Entry::default()
        };
        let mut listing = Self { entry, folder, _lock: lock };
        listing.update(record).map(|()| listing)
    }

    pub fn update(&mut self, record: &Record) -> io::Result<()> {
        self.entry.booted = record.time.boot_wall_s.is_some();
        self.entry.touched_bytes = record.memory.touched_bytes;
        self.entry.target_s = record.time.target_s;
        self.entry.hidden_s = record.time.hidden_s;
        publish(&self.folder.path().join(FILE), &serde_json::to_string(&self.entry)?)
    }
}

/// The live runs, by name. Removes what killed ones have left, if the caller may.
pub fn running() -> io::Result<Vec<Entry>> {
    running_in(Path::new(LISTINGS_DIR))
}

fn running_in(listings: &Path) -> io::Result<Vec<Entry>> {
    let mut entries: Vec<_> =
        fs::read_dir(listings)?.filter_map(|e| read(&e.ok()?.path())).collect();
    // Of those that share a name, the declared target keeps it.
    entries.sort_by_key(|entry| (entry.declared.is_none(), entry.pid));
    let mut names = std::collections::HashSet::new();
    for entry in &mut entries {
        while !names.insert(entry.name.clone()) {
            entry.name += &format!(".{}", entry.pid);
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn read(path: &Path) -> Option<Entry> {
    let folder = open_folder(path)?;
    // The file comes after the lock, so a folder that has it and is not locked is dead.
    let entry: Entry = read_untrusted(&folder, FILE)?;
    if flock(&folder, FlockOperation::NonBlockingLockShared).is_ok() {
        let _ = fs::remove_dir_all(path);
        return None;
    }
    cli::name(&entry.name).is_ok().then_some(entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_live_and_sound_listings_count_and_names_are_unique() {
        let listings = tempfile::tempdir().unwrap();
        let add = |folder: &str, text: &str| {
            let folder = listings.path().join(folder);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join(FILE), text).unwrap();
            let lock = File::open(folder).unwrap();
            flock(&lock, FlockOperation::LockExclusive).unwrap();
            lock
        };
        let _locks = [
            add("1", r#"{"name": "a", "pid": 1}"#),
            add("2", r#"{"name": "a", "pid": 2, "declared": {}}"#),
            add("3", r#"{"name": "a\"} 1\n"}"#),
            add("4", "garbage"),
        ];
        drop(add("dead", r#"{"name": "b"}"#));

        let found: Vec<_> =
            running_in(listings.path()).unwrap().into_iter().map(|e| (e.name, e.pid)).collect();
        assert_eq!(found, [("a".into(), 2), ("a.1".into(), 1)]);
        assert!(!listings.path().join("dead").exists());
    }
}
