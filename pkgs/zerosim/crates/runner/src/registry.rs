//! Each run registers itself, for `0sim status`, the commands that address it, and the metrics.
//!
//! A registration is a folder with the run's description and its socket. The run keeps it locked,
//! so the kernel says whether it is live. A user's own registrations outlast a reboot, so that the
//! results can be finished. An appliance has shared ones too. Any member of its group can write one
//! of those, and root reads them, so a reader trusts none of it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use zerosim_model::budget::Gauge;
use zerosim_model::spec;
use zerosim_sys::appliance::{self, REGISTRY_DIR};
use zerosim_sys::files::{self, Readers};

use crate::activity::Activity;
use crate::declared::{self, Declared};
use crate::result_dir::recover;

const FILE: &str = "run.json";
const SOCKET: &str = "socket";
/// How many detached runs are still shown after they have ended.
const ENDED_KEPT: usize = 10;

/// A run's description in the registry. Its readers may be upgraded while the run goes on, so a new
/// field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub name: String,
    pub pid: u32,
    pub booted: bool,
    pub activity: Option<Activity>,
    pub paused: Option<Gauge>,
    /// The run's tightest budget, if that is low.
    pub low: Option<Gauge>,
    pub detached: bool,
    /// Whether the run is in the appliance's shared registry.
    pub shared: bool,
    /// The name of the lasting platform that the run is on, if any.
    pub platform: Option<String>,
    pub memory_bytes: u64,
    pub touched_bytes: u64,
    pub target_s: f64,
    pub hidden_s: f64,
    pub result: String,
    /// The exact path of the result, which is set only if it is not UTF-8.
    pub result_bytes: Option<OsString>,
    /// The settings that the run started with, if it is a declared target.
    pub declared: Option<declared::Target>,
}

impl Entry {
    pub fn result_dir(&self) -> PathBuf {
        self.result_bytes.clone().unwrap_or(self.result.clone().into()).into()
    }

    pub fn restart_pending(&self, now: &Declared) -> bool {
        let settings = self.declared.as_ref().zip(now.targets.get(&self.name));
        settings.is_some_and(|(then, now)| then.differs_from(now))
    }
}

/// A run's own registrations.
pub struct Registration {
    pub entry: Entry,
    folders: Vec<(TempDir, File)>,
}

impl Registration {
    pub fn new(entry: Entry) -> Self {
        Self { entry, folders: Vec::new() }
    }

    pub fn add_shared(&mut self) -> io::Result<UnixListener> {
        self.entry.shared = true;
        let added = self.add(Path::new(REGISTRY_DIR), false);
        self.entry.shared = added.is_ok();
        added
    }

    pub fn add_personal(&mut self) -> io::Result<UnixListener> {
        let parent = personal_dir()?;
        files::create_private_dir(&parent)?;
        self.add(&parent, self.entry.detached)
    }

    fn add(&mut self, parent: &Path, outlasts_run: bool) -> io::Result<UnixListener> {
        let mut folder = tempfile::tempdir_in(parent)?;
        let lock = File::open(&folder)?;
        flock(&lock, FlockOperation::LockExclusive)?;
        lock.set_permissions(Permissions::from_mode(0o755))?;
        let listener = files::listen_in(&lock, SOCKET)?;
        self.publish(folder.path())?;
        folder.disable_cleanup(outlasts_run);
        self.folders.push((folder, lock));
        Ok(listener)
    }

    /// Publishes the entry again. Errors are ignored, since a registration that is out of date is
    /// no reason to end a run.
    pub fn update(&self) {
        self.folders.iter().for_each(|(folder, _)| drop(self.publish(folder.path())));
    }

    fn publish(&self, folder: &Path) -> io::Result<()> {
        files::publish(&folder.join(FILE), &serde_json::to_string(&self.entry)?, Readers::Anyone)
    }
}

fn personal_dir() -> io::Result<PathBuf> {
    files::state_dir("runs")
}

/// A registration that has been read.
pub struct Registered {
    pub entry: Entry,
    is_live: bool,
    owner: u32,
    path: PathBuf,
    folder: File,
}

impl Registered {
    pub fn connect(&self) -> io::Result<UnixStream> {
        files::connect(&files::find_socket(&self.folder, SOCKET)?)
    }

    /// Waits for the run to end. By then its result is written, and its processes are gone.
    pub fn wait_for_end(&self) -> io::Result<()> {
        files::wait_for_unlock(&self.folder)
    }

    fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// All the runs that the user can see. The live ones are sorted by name.
pub struct Runs {
    pub live: Vec<Registered>,
    /// The user's latest detached runs that have ended, newest first.
    pub ended: Vec<Entry>,
}

impl Runs {
    /// Reads the registries. It also finishes the results of the user's runs that died, and removes
    /// stale registrations.
    pub fn read() -> Self {
        let personal = personal_dir().and_then(|parent| read_all(&parent)).unwrap_or_default();
        let (mut live, mut dead): (Vec<_>, Vec<_>) = personal.into_iter().partition(|l| l.is_live);
        live.retain(|listed| !listed.entry.shared);
        live.extend(live_in(Path::new(REGISTRY_DIR)).unwrap_or_default());
        let live = with_unique_names(live);

        dead.sort_by_cached_key(|dead| dead.folder.metadata().and_then(|m| m.modified()).ok());
        let mut names: HashSet<_> = live.iter().map(|listed| listed.entry.name.clone()).collect();
        let mut ended = Vec::new();
        for listed in dead.into_iter().rev() {
            let (entry, result) = (&listed.entry, listed.entry.result_dir());
            let _ = recover::if_ended(&result);
            let is_news = entry.detached && result.exists() && ended.len() < ENDED_KEPT;
            if is_news && names.insert(entry.name.clone()) {
                ended.push(listed.entry);
            } else {
                listed.remove();
            }
        }
        Self { live, ended }
    }
}

/// Lists the appliance's live runs, sorted by name.
pub fn shared() -> io::Result<Vec<Entry>> {
    let live = with_unique_names(live_in(Path::new(REGISTRY_DIR))?);
    Ok(live.into_iter().map(|listed| listed.entry).collect())
}

/// Lists the live runs in one registry. It removes what killed runs have left there, if the caller
/// may.
fn live_in(parent: &Path) -> io::Result<Vec<Registered>> {
    let (live, dead): (_, Vec<_>) = read_all(parent)?.into_iter().partition(|l| l.is_live);
    dead.iter().for_each(Registered::remove);
    Ok(live)
}

fn with_unique_names(mut all: Vec<Registered>) -> Vec<Registered> {
    // Of those that share a name, the declared target keeps it, or else the caller's own.
    let own = rustix::process::geteuid().as_raw();
    all.sort_by_key(|l| (l.entry.declared.is_none(), l.owner != own, l.entry.pid));
    let mut names = HashSet::new();
    for Registered { entry, .. } in &mut all {
        while !names.insert(entry.name.clone()) {
            entry.name += &format!(".{}", entry.pid);
        }
    }
    all.sort_by(|a, b| a.entry.name.cmp(&b.entry.name));
    all
}

fn read_all(parent: &Path) -> io::Result<Vec<Registered>> {
    Ok(fs::read_dir(parent)?.filter_map(|entry| read(entry.ok()?.path())).collect())
}

fn read(path: PathBuf) -> Option<Registered> {
    let folder = files::open_folder(&path).ok()?;
    // A run takes its lock before it writes this file, so a folder that has the file and is not
    // locked is dead.
    let mut entry: Entry = files::read_untrusted(&folder, FILE)?;
    let owner = folder.metadata().ok()?.uid();
    if appliance::account().is_some_and(|(zerosim, _)| owner != zerosim) {
        entry.declared = None;
    }
    let is_sound = entry.platform.iter().chain([&entry.name]).all(|name| spec::name(name).is_ok());
    is_sound.then(|| Registered { entry, is_live: files::is_locked(&folder), owner, path, folder })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_live_and_sound_listings_count_and_names_are_unique() {
        let registrations = tempfile::tempdir().unwrap();
        let add = |folder: &str, text: &str| {
            let folder = registrations.path().join(folder);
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

        let live = with_unique_names(live_in(registrations.path()).unwrap());
        let found: Vec<_> = live.into_iter().map(|l| (l.entry.name, l.entry.pid)).collect();
        assert_eq!(found, [("a".into(), 2), ("a.1".into(), 1)]);
        assert!(!registrations.path().join("dead").exists());
    }
}
