//! Helpers for files, locks and sockets that are shared with other processes, which may read a file
//! while we write it, or may have tampered with one that we read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FlockOperation, Mode, OFlags, RenameFlags, flock, renameat_with};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use zerosim_shared::size::MIB;

/// The most bytes of JSON that are read from a file. It is more than the largest settings file,
/// since a registration or a result may hold a copy of one.
const MAX_JSON: u64 = 32 * MIB;

/// A folder of ours under `$XDG_STATE_HOME`. It may not exist yet.
pub fn state_dir(part: &str) -> io::Result<PathBuf> {
    let path = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = path("XDG_STATE_HOME").or_else(|| Some(path("HOME")?.join(".local/state")));
    let home = home.ok_or_else(|| io::Error::other("neither XDG_STATE_HOME nor HOME is set"))?;
    Ok(home.join("0sim").join(part))
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn make_private(folder: &File) -> io::Result<()> {
    folder.set_permissions(Permissions::from_mode(0o700))
}

/// Returns this process's umask. It is read from `/proc`, since the system call can only read it by
/// changing it.
pub fn umask() -> u32 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let umask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    umask.and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok()).unwrap_or(0o077)
}

pub enum Readers {
    Anyone,
    AsUmaskSays,
}

/// Replaces a file by a rename, so that it is always whole, even after a power cut.
pub fn publish(path: &Path, text: &str, readers: Readers) -> io::Result<()> {
    let is_public = matches!(readers, Readers::Anyone);
    let mode = Permissions::from_mode(if is_public { 0o644 } else { 0o666 });
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().permissions(mode.clone()).tempfile_in(folder)?;
    if is_public {
        file.as_file().set_permissions(mode)?;
    }
    file.as_file_mut().write_all(text.as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

pub fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Opens a file in `folder` without following a link or blocking. Use it where a member of the
/// group `zerosim`, or a target, could have put a link or a FIFO in the file's place.
pub fn open_untrusted(folder: &File, name: &str, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?.into())
}

/// Opens an untrusted file for reading, and fails unless it is a plain file and not a link.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::open(path, flags, Mode::empty()).map(File::from) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Ok(_) | Err(Errno::LOOP) => Err(io::Error::other("it is not a plain file")),
        Err(error) => Err(error.into()),
    }
}

/// Creates an empty file in place of whatever has the name. It never writes through a link.
pub fn replace(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    File::create_new(path)
}

/// Renames a file or folder, and fails if the new name is in use.
pub fn move_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not support `NOREPLACE`, so check first and use a plain rename.
        Err(Errno::INVAL) if to.symlink_metadata().is_err() => fs::rename(from, to),
        Err(Errno::INVAL) => Err(io::ErrorKind::AlreadyExists.into()),
        moved => Ok(moved?),
    }
}

/// Flushes a folder to disk, so that the names in it outlast a power cut.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn read_json<T: DeserializeOwned>(file: &File) -> serde_json::Result<T> {
    serde_json::from_reader(BufReader::new(file.take(MAX_JSON)))
}

pub fn read_untrusted<T: DeserializeOwned>(folder: &File, name: &str) -> Option<T> {
    read_json(&open_untrusted(folder, name, OFlags::RDONLY).ok()?).ok()
}

/// Tries to lock a file exclusively, and returns false only if somebody else holds the lock. On a
/// file system without locks it returns true.
pub fn try_lock(file: &File) -> bool {
    flock(file, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK)
}

/// Whether anybody holds this file's lock. The kernel frees it however its holder ends.
pub fn is_locked(file: &File) -> bool {
    let is_free = flock(file, FlockOperation::NonBlockingLockShared).is_ok();
    !(is_free && flock(file, FlockOperation::Unlock).is_ok())
}

pub fn wait_for_unlock(file: &File) -> io::Result<()> {
    rustix::io::retry_on_intr(|| flock(file, FlockOperation::LockShared))?;
    Ok(flock(file, FlockOperation::Unlock)?)
}

/// Returns a path in `/proc` that leads to an open file. It stays valid if the file is renamed, and
/// is short enough for a socket's address.
pub fn short_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Returns a path like that of [`short_path`], which our other processes can use too.
pub fn path_for_others(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Listens on a new Unix socket in `folder`. Whoever can enter the folder can connect.
pub fn listen_in(folder: &File, name: &str) -> io::Result<UnixListener> {
    let path = short_path(folder).join(name);
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666)).map(|()| listener)
}

/// Opens a handle on a socket for [`connect`]. The handle works even after the socket is unlinked.
pub fn find_socket(folder: &File, name: &str) -> io::Result<File> {
    open_untrusted(folder, name, OFlags::PATH)
}

pub fn connect(socket: &File) -> io::Result<UnixStream> {
    UnixStream::connect(short_path(socket))
}

/// The error for a file or folder that the user has named and that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause:#}", .path.display())]
pub struct BadFile {
    path: PathBuf,
    cause: anyhow::Error,
}

impl BadFile {
    pub fn new(path: impl Into<PathBuf>, cause: impl Into<anyhow::Error>) -> Self {
        Self { path: path.into(), cause: cause.into() }
    }
}

/// The error for an output folder that cannot be created.
#[derive(Debug, thiserror::Error)]
#[error("cannot write a result in {}: {}; choose another --out", .0.display(), .1)]
pub struct BadOut(pub PathBuf, pub io::Error);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_works_in_a_folder_with_a_long_path() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("é".repeat(100));
        create_private_dir(&path).unwrap();
        let folder = open_folder(&path).unwrap();
        let listener = listen_in(&folder, "socket").unwrap();
        let socket = find_socket(&folder, "socket").unwrap();
        drop(parent);
        connect(&socket).unwrap().write_all(b"hello").unwrap();
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "hello");
    }
}
