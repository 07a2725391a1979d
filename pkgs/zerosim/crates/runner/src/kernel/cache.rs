//! A cache of the files that are staged from a kernel tree or package.
//!
//! An entry is built under a temporary name, as a scrap, and becomes a scrap again before it is
//! removed. So a kill never leaves half an entry. All changes are made under one lock, whose holder
//! may thus remove any scrap.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{FlockOperation, flock};
use tempfile::TempDir;

use super::KernelError;

const MAX_IDLE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const ENTRY: &str = "kernel-";
const SCRAP: &str = ".kernel-scrap-";
const LOCK: &str = ".kernel-lock";

pub struct Cache(PathBuf);

/// Identifies one version of a file. It differs once the file is changed or replaced, even by one
/// with the same modification time.
#[derive(Hash)]
pub struct Stamp {
    path: PathBuf,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = path.metadata()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Ok(Self { path: path.into(), inode: file.ino(), size: file.size(), changed })
    }
}

impl Cache {
    pub fn of_user() -> Result<Self, KernelError> {
        location(|name| std::env::var_os(name)).map(Self).ok_or(KernelError::NoCache)
    }

    /// Returns the real path of the entry for `key`. If there is none, `fill` is called to make it
    /// in an empty folder.
    pub fn entry(
        &self,
        key: impl Hash,
        fill: impl FnOnce(&Path) -> Result<(), KernelError>,
    ) -> Result<PathBuf, KernelError> {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), key).hash(&mut hasher);
        self.use_entry(&format!("{ENTRY}{:016x}", hasher.finish()), fill).map_err(|e| match e {
            KernelError::Unreadable(error) => KernelError::Cache(self.0.clone(), error),
            other => other,
        })
    }

    fn use_entry(
        &self,
        name: &str,
        fill: impl FnOnce(&Path) -> Result<(), KernelError>,
    ) -> Result<PathBuf, KernelError> {
        fs::create_dir_all(&self.0)?;
        let lock = File::create(self.0.join(LOCK))?;
        flock(&lock, FlockOperation::LockExclusive).map_err(io::Error::from)?;

        let entry = self.0.canonicalize()?.join(name);
        self.prune(name)?;
        if !entry.exists() {
            let scrap = self.scrap()?;
            fill(scrap.path())?;
            fs::rename(scrap.path(), &entry)?;
        }
        File::open(&entry)?.set_modified(SystemTime::now())?;
        Ok(entry)
    }

    fn scrap(&self) -> io::Result<TempDir> {
        TempDir::with_prefix_in(SCRAP, &self.0)
    }

    /// Removes scraps, and entries other than `wanted` that have long been unused. The folder may
    /// be shared, so it touches only names of our own. What cannot be removed is left for next
    /// time.
    fn prune(&self, wanted: &str) -> io::Result<()> {
        for item in fs::read_dir(&self.0)?.flatten() {
            let name = item.file_name().to_string_lossy().into_owned();
            let is_entry = (name.strip_prefix(ENTRY))
                .is_some_and(|key| key.len() == 16 && u64::from_str_radix(key, 16).is_ok());
            let idle = item.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
            if name.starts_with(SCRAP) {
                let _ = fs::remove_dir_all(item.path());
            } else if is_entry && name != wanted && idle > Some(MAX_IDLE) {
                let _ = self.scrap().and_then(|scrap| fs::rename(item.path(), scrap.path()));
            }
        }
        Ok(())
    }
}

fn location(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    // systemd lists all of a unit's cache directories in this variable, so take the first.
    let of_unit = folder("CACHE_DIRECTORY").and_then(|list| std::env::split_paths(&list).next());
    let of_user = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    of_unit.or(of_user.map(|cache| cache.join("0sim/target-kernels")))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::thread;

    use super::*;
    use crate::kernel::samples::{folder, put};

    fn fill(root: &Path) -> Result<(), KernelError> {
        Ok(fs::write(root.join("file"), "")?)
    }

    #[test]
    fn the_first_absolute_variable_places_it() {
        for (unit, xdg, home, expected) in [
            ("/a:/b", "/x", "/h", Some("/a")),
            ("", "/x", "/h", Some("/x/0sim/target-kernels")),
            ("", "x", "/h", Some("/h/.cache/0sim/target-kernels")),
            ("", "", "", None),
        ] {
            let found = location(|name| match name {
                "CACHE_DIRECTORY" => Some(unit.into()),
                "XDG_CACHE_HOME" => Some(xdg.into()),
                _ => Some(home.into()),
            });
            assert_eq!(found, expected.map(PathBuf::from));
        }
    }

    #[test]
    fn runs_at_once_stage_once() {
        let (_keep, root) = folder();
        let (cache, fills) = (Cache(root), AtomicU32::new(0));
        let slowly = |root: &Path| {
            fills.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(20));
            fill(root)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(cache.entry(1, slowly).unwrap().join("file").exists()));
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn a_failure_leaves_only_the_lock() {
        let (_keep, root) = folder();
        let failed =
            Cache(root.clone()).entry(1, |root| fill(root).and(Err(KernelError::NoDepmod)));
        assert!(matches!(failed, Err(KernelError::NoDepmod)));
        assert_eq!(fs::read_dir(root).unwrap().count(), 1);
    }

    #[test]
    fn scraps_and_idle_entries_go_and_nothing_else() {
        let (_keep, root) = folder();
        let cache = Cache(root.clone());
        let [idle, used, recent] = [1, 2, 3].map(|key| cache.entry(key, fill).unwrap());
        let foreign = put(&root, "kernel-notes", "");
        let scrap = put(&root, &format!("{SCRAP}killed/file"), "");
        for path in [&idle, &used, &foreign] {
            File::open(path).unwrap().set_modified(SystemTime::now() - 2 * MAX_IDLE).unwrap();
        }
        for key in [2, 3] {
            cache.entry(key, |_| unreachable!()).unwrap();
        }
        let kept = [idle, scrap, used, recent, foreign].map(|path| path.exists());
        assert_eq!(kept, [false, false, true, true, true]);
    }
}
