//! Carries files of `$ZEROSIM_OUT` from a saved run into each run that restores it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde::{Deserialize, Serialize};
use zerosim_sys::files;

use super::data::{Data, Sparse};

/// The most folders above a file that is carried. Each is open meanwhile.
const MAX_DEPTH: usize = 256;

/// The entries are in the order of a walk, so each is in the last folder that is less deep.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    depth: usize,
    name: OsString,
    mode: u32,
    modified: SystemTime,
    contents: Contents,
}

#[derive(Serialize, Deserialize)]
enum Contents {
    Folder,
    File(Sparse),
    Link(OsString),
    Socket,
    Fifo,
}

fn inside(folder: &File, name: &OsStr) -> PathBuf {
    files::short_path(folder).join(name)
}

impl Data {
    /// Adds what is in `outbox`: only the files at `wanted` and their folders, or else all.
    pub fn add_outbox(
        &mut self,
        outbox: &File,
        wanted: Option<Vec<PathBuf>>,
    ) -> io::Result<Vec<Entry>> {
        let wanted =
            wanted.as_ref().map(|paths| paths.iter().flat_map(|p| p.ancestors()).collect());
        let mut entries = Vec::new();
        self.add_folder(outbox, "".as_ref(), wanted.as_ref(), &mut entries).map(|()| entries)
    }

    fn add_folder(
        &mut self,
        folder: &File,
        at: &Path,
        wanted: Option<&BTreeSet<&Path>>,
        entries: &mut Vec<Entry>,
    ) -> io::Result<()> {
        let depth = at.components().count();
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("$ZEROSIM_OUT is over {MAX_DEPTH} folders deep")));
        }
        for entry in fs::read_dir(files::short_path(folder))? {
            let (name, metadata) = entry.and_then(|e| Ok((e.file_name(), e.metadata()?)))?;
            let (path, relative) = (inside(folder, &name), at.join(&name));
            let contents = match FileType::from_raw_mode(metadata.mode()) {
                _ if wanted.is_some_and(|wanted| !wanted.contains(&*relative)) => continue,
                FileType::Directory => Contents::Folder,
                FileType::Symlink => Contents::Link(fs::read_link(&path)?.into()),
                FileType::Socket => Contents::Socket,
                FileType::Fifo => Contents::Fifo,
                _ => Contents::File(self.add_file(&files::open_plain(&path)?)?),
            };
            let (mode, modified) = (metadata.mode(), metadata.modified()?);
            entries.push(Entry { depth, name, mode, modified, contents });
            if metadata.is_dir() {
                self.add_folder(&files::open_folder(&path)?, &relative, wanted, entries)?;
            }
        }
        Ok(())
    }

    /// Fills an empty `outbox`. Whatever the entries say, nothing is made outside it.
    pub fn read_outbox(&self, entries: &[Entry], outbox: &File) -> Result<()> {
        let mut folders = vec![outbox.try_clone()?];
        for Entry { depth, name, mode, modified, contents } in entries {
            let is_plain = Path::new(name).components().eq([Component::Normal(name)]);
            ensure!(is_plain && *depth < folders.len(), "the checkpoint's files make no sense");
            folders.truncate(depth + 1);
            let (path, mode) = (inside(&folders[*depth], name), mode & 0o1777);
            let special = |kind| mknodat(CWD, &path, kind, Mode::from_raw_mode(mode), 0);
            match contents {
                Contents::Folder => {
                    fs::create_dir(&path)?;
                    let folder = files::open_folder(&path)?;
                    folder.set_permissions(Permissions::from_mode(mode | 0o700))?;
                    folders.push(folder);
                }
                Contents::File(sparse) => {
                    let file = File::create_new(&path)?;
                    self.read_file(sparse, &file)?;
                    file.set_times(FileTimes::new().set_modified(*modified))?;
                    file.set_permissions(Permissions::from_mode(mode))?;
                }
                Contents::Link(to) => symlink(to, &path)?,
                Contents::Socket => special(FileType::Socket)?,
                Contents::Fifo => special(FileType::Fifo)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_wanted_is_carried_and_no_entry_leads_outside() {
        let top = tempfile::tempdir().unwrap();
        let [from, to] = ["from/a", "to"].map(|name| top.path().join(name));
        [&from, &to].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        ["log", "other"].iter().for_each(|name| fs::write(from.join(name), name).unwrap());
        let [outbox, copy] = [from.parent().unwrap(), &to].map(|path| File::open(path).unwrap());

        let mut data = Data::new(tempfile::tempfile().unwrap());
        let entries = data.add_outbox(&outbox, Some(vec!["a/log".into()])).unwrap();
        data.read_outbox(&entries, &copy).unwrap();
        assert_eq!(fs::read_to_string(to.join("a/log")).unwrap(), "log");
        assert!(!to.join("a/other").exists());

        let entry = |depth, name: &str, contents| Entry {
            depth,
            name: name.into(),
            mode: 0o755,
            modified: SystemTime::now(),
            contents,
        };
        let link = || entry(0, "link", Contents::Link("..".into()));
        for entries in [
            vec![entry(0, "../out", Contents::Folder)],
            vec![link(), entry(1, "out", Contents::Folder)],
            vec![entry(0, "link/out", Contents::Folder)],
        ] {
            assert!(data.read_outbox(&entries, &copy).is_err());
            assert!(!top.path().join("out").exists());
        }
    }
}
