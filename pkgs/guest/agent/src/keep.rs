//! Copies what the target has written under its working directory into the result.
//!
//! Those writes went to the overlay, and would vanish with the target. Shallow and small files go
//! first, so that a table of results is not crowded out by a build or a scratch file.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, seek};
use zerosim_shared::agent::KeptFiles;
use zerosim_shared::size::MIB;

const MAX_BYTES: u64 = 64 * MIB;
const MAX_FILES: u64 = 1000;
const FOLDER: &str = "files";

/// Tells one version of a file from another.
type Version = (u64, i64, i64);

pub struct Keeper {
    /// The overlay's upper layer, at the working directory.
    written: PathBuf,
    /// What the agent itself had written there before the command started.
    ours: HashSet<Version>,
}

fn version(file: &Metadata) -> Version {
    (file.ino(), file.ctime(), file.ctime_nsec())
}

/// The bytes that a file has, without its holes.
fn data_bytes(file: &Metadata) -> u64 {
    file.len().min(file.blocks() * 512)
}

/// Lists the plain files and links under `top`, by their paths from there.
fn walk(top: &Path) -> Vec<(PathBuf, Metadata)> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(top.join(&folder)).into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            match entry.metadata() {
                Ok(file) if file.is_dir() => folders.push(path),
                Ok(file) if file.is_file() || file.is_symlink() => found.push((path, file)),
                _ => {}
            }
        }
    }
    found
}

impl Keeper {
    pub fn new(written: PathBuf) -> Self {
        Self { ours: walk(&written).iter().map(|(_, file)| version(file)).collect(), written }
    }

    /// Copies the files into a new folder of `result`. Returns `None` if there are none.
    pub fn keep(&self, result: &Path) -> Option<KeptFiles> {
        let mut files = walk(&self.written);
        files.retain(|(_, file)| !self.ours.contains(&version(file)));
        files.sort_by_key(|(path, file)| (path.components().count(), data_bytes(file)));
        files.first()?;

        // The command may have used the name itself.
        let mut names = (1..).map(|n| if n == 1 { FOLDER.into() } else { format!("{FOLDER}.{n}") });
        let folder = names.find(|name| result.join(name).symlink_metadata().is_err())?;
        let (to, mut kept) = (result.join(&folder), KeptFiles { folder, ..KeptFiles::default() });
        let mut made = HashSet::new();
        for (path, file) in &files {
            let bytes = data_bytes(file);
            let fits = kept.files < MAX_FILES && kept.bytes + bytes <= MAX_BYTES;
            let folders: Vec<_> = path.ancestors().skip(1).filter(|_| fits).collect();
            for folder in folders.into_iter().rev().filter(|&folder| made.insert(folder)) {
                // What was in a private folder stays private.
                let mode = self.written.join(folder).metadata().map_or(0, |folder| folder.mode());
                let _ = DirBuilder::new().mode(mode | 0o700).create(to.join(folder));
            }
            if fits && copy(&self.written.join(path), &to.join(path), file).is_ok() {
                (kept.files, kept.bytes) = (kept.files + 1, kept.bytes + bytes);
            } else {
                (kept.left_files, kept.left_bytes) = (kept.left_files + 1, kept.left_bytes + bytes);
            }
        }
        Some(kept)
    }
}

/// Copies a link, or a file with its holes. A copy that fails is removed, so none is cut short.
fn copy(from: &Path, to: &Path, file: &Metadata) -> io::Result<()> {
    if file.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    let copy = File::options().write(true).create_new(true).mode(file.mode() | 0o600).open(to)?;
    copy_data(&File::open(from)?, &copy, file.len()).inspect_err(|_| drop(fs::remove_file(to)))?;
    copy.set_modified(file.modified()?)
}

fn copy_data(mut from: &File, mut to: &File, length: u64) -> io::Result<()> {
    let mut end = 0;
    while let Ok(start) = seek(from, SeekFrom::Data(end)) {
        end = seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        // Each write is a request to the user's machine, so they are large.
        let mut data = Vec::new();
        while from.take(MIB.min(end - from.stream_position()?)).read_to_end(&mut data)? > 0 {
            io::Write::write_all(&mut to, &data)?;
            data.clear();
        }
    }
    if end < length { to.set_len(length) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn new_files_are_kept_with_their_holes_and_a_large_one_is_counted() {
        let (written, result) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (written, result) = (written.path(), result.path());
        fs::write(written.join("hosts"), "the agent's").unwrap();
        let keeper = Keeper::new(written.into());
        assert_eq!(keeper.keep(result), None);

        fs::create_dir(written.join("deep")).unwrap();
        let sparse = File::create(written.join("deep/sparse")).unwrap();
        sparse.write_all_at(b"middle", 100 * MIB).and_then(|()| sparse.set_len(200 * MIB)).unwrap();
        fs::write(written.join("large"), vec![1; MAX_BYTES as usize + 1]).unwrap();
        fs::write(result.join("files"), "the command's").unwrap();
        let kept = keeper.keep(result).unwrap();
        assert_eq!((&*kept.folder, kept.files, kept.left_files), ("files.2", 1, 1));

        let (copy, mut middle) = (File::open(result.join("files.2/deep/sparse")).unwrap(), [0; 6]);
        copy.read_exact_at(&mut middle, 100 * MIB).unwrap();
        let copy = copy.metadata().unwrap();
        assert_eq!((&middle, copy.len(), data_bytes(&copy) < MIB), (b"middle", 200 * MIB, true));
    }
}
