//! The operations that change a writable tree. Each starts with [`Tree::check_writable`].

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use fuse_backend_rs::api::filesystem::{Entry, SetattrValid};
use libc::stat64;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Stat, Timespec};
use rustix::io::{Errno, ReadWriteFlags, pwritev2};
use zerosim_shared::sync::lock;

use crate::attributes::Owner;
use crate::nodes::{Id, Inode, Key, Place, kind, open_entry};
use crate::timeline::{SECOND, Time};
use crate::tree::{Access, Tree, check_spare_descriptors, path_of};

/// What a target can make, besides a plain file that it opens at once.
pub enum New<'a> {
    Folder(u32),
    Link(&'a CStr),
    /// The mode gives its type, which is a plain file, a FIFO or a socket.
    Node(u32),
}

/// The permissions that a target may give. A program that it has written must not run with the
/// user's rights for others, so only a folder gets the set-id bits.
fn permissions(kind: FileType, mode: u32) -> Mode {
    Mode::from_raw_mode(mode & if kind.is_dir() { 0o7777 } else { 0o1777 })
}

/// The flags of `open` that are passed on. The target's kernel sees to the rest.
fn open_flags(flags: u32) -> OFlags {
    OFlags::from_bits_retain(flags) & (OFlags::ACCMODE | OFlags::TRUNC)
}

impl Tree {
    fn check_writable(&self) -> io::Result<()> {
        if self.access == Access::Writable { Ok(()) } else { Err(Errno::ROFS.into()) }
    }

    fn folder_of(&self, place: &Place) -> io::Result<OwnedFd> {
        self.check_writable()?;
        self.nodes.open_folder(place.parent)
    }

    fn add_handle(&mut self, id: Id, file: File) -> u64 {
        self.last_handle += 1;
        self.handles.insert(self.last_handle, (id, Arc::new(file)));
        self.last_handle
    }

    pub fn open(&mut self, id: Id, flags: u32) -> io::Result<u64> {
        self.check_writable()?;
        let file = self.open_contents(id, open_flags(flags))?;
        Ok(self.add_handle(id, file))
    }

    pub fn create(
        &mut self,
        place: Place,
        flags: u32,
        mode: u32,
        maker: Owner,
    ) -> io::Result<(Entry, u64)> {
        let folder = self.folder_of(&place)?;
        check_spare_descriptors(&folder)?;
        let mode = permissions(FileType::RegularFile, mode);
        let new = open_flags(flags) | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let (entry, file) = match fs::openat(&folder, place.name.as_c_str(), new, mode) {
            // Somebody else has made it since the target looked.
            Err(Errno::EXIST) if flags & OFlags::EXCL.bits() == 0 => {
                let entry = self.enter(place.clone(), self.stat_at(&place)?)?;
                let file = self.open_contents(entry.inode, open_flags(flags));
                (entry, file.inspect_err(|_| self.forget(entry.inode, 1))?)
            }
            Err(error) => return Err(error.into()),
            Ok(file) => (self.adopt(place, &file, Some(mode), maker)?, file.into()),
        };
        Ok((entry, self.add_handle(entry.inode, file)))
    }

    pub fn make(&mut self, place: Place, new: New, maker: Owner) -> io::Result<Entry> {
        let (folder, name) = (self.folder_of(&place)?, place.name.as_c_str());
        let mode = match new {
            New::Folder(mode) => {
                let mode = permissions(FileType::Directory, mode);
                fs::mkdirat(&folder, name, mode).map(|()| Some(mode))?
            }
            New::Link(to) => fs::symlinkat(to, &folder, name).map(|()| None)?,
            New::Node(mode) => match FileType::from_raw_mode(mode) {
                kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => {
                    let mode = permissions(kind, mode);
                    fs::mknodat(&folder, name, kind, mode, 0).map(|()| Some(mode))?
                }
                _ => return Err(Errno::PERM.into()),
            },
        };
        let file = open_entry(&folder, &place.name)?;
        self.adopt(place, &file, mode, maker)
    }

    /// Gives a new file the owner and the mode that the target meant, and tells the target of it.
    fn adopt(
        &mut self,
        place: Place,
        file: &OwnedFd,
        mode: Option<Mode>,
        maker: Owner,
    ) -> io::Result<Entry> {
        let mut stat = fs::fstat(file)?;
        // The target has applied its own umask, and ours may have taken more away.
        let made = Mode::from_raw_mode(stat.st_mode);
        if let Some(mode) = mode.filter(|&mode| !made.contains(mode) && !kind(&stat).is_symlink()) {
            // Not every file system has modes.
            let _ = fs::chmod(path_of(file), made | mode);
            stat = fs::fstat(file)?;
        }
        // The inode may be that of a file which somebody else has deleted.
        self.note_deleted(&stat);
        lock(&self.presenter).give(&stat, maker);
        self.enter(place, stat)
    }

    pub fn link(&mut self, id: Id, place: Place) -> io::Result<Entry> {
        let (folder, (file, _)) = (self.folder_of(&place)?, self.reach(id)?);
        fs::linkat(CWD, path_of(&file), folder, place.name.as_c_str(), AtFlags::SYMLINK_FOLLOW)?;
        self.enter(place, fs::fstat(&file)?)
    }

    pub fn remove(&mut self, place: &Place, flags: AtFlags) -> io::Result<()> {
        let (folder, stat) = (self.folder_of(place)?, self.stat_at(place)?);
        fs::unlinkat(folder, place.name.as_c_str(), flags)?;
        self.note_unlinked(&stat);
        Ok(())
    }

    pub fn rename(&mut self, from: Place, to: Place, flags: u32) -> io::Result<()> {
        let flags = RenameFlags::from_bits_retain(flags);
        // A whiteout is a device.
        if !(RenameFlags::EXCHANGE | RenameFlags::NOREPLACE).contains(flags) {
            return Err(Errno::INVAL.into());
        }
        let (old_folder, new_folder) = (self.folder_of(&from)?, self.folder_of(&to)?);
        let (moved, replaced) = (self.stat_at(&from)?, self.stat_at(&to).ok());
        fs::renameat_with(old_folder, from.name.as_c_str(), new_folder, to.name.as_c_str(), flags)?;
        match replaced.filter(|replaced| Inode::of(replaced) != Inode::of(&moved)) {
            Some(other) if flags.contains(RenameFlags::EXCHANGE) => self.note_moved(&other, from),
            Some(replaced) => self.note_unlinked(&replaced),
            None => {}
        }
        self.note_moved(&moved, to);
        Ok(())
    }

    fn note_moved(&mut self, stat: &Stat, to: Place) {
        let id = self.nodes.find(&Key::Inode(Inode::of(stat)));
        if let Some(node) = id.and_then(|id| self.nodes.get_mut(id).ok()) {
            node.place = Some(to);
        }
    }

    /// `stat` is from before the file lost a name.
    fn note_unlinked(&mut self, stat: &Stat) {
        if stat.st_nlink <= 1 || kind(stat).is_dir() {
            self.note_deleted(stat);
        }
    }

    fn note_deleted(&mut self, stat: &Stat) {
        lock(&self.presenter).deleted(stat);
        if let Some(id) = self.nodes.find(&Key::Inode(Inode::of(stat))) {
            self.nodes.retire(id);
            self.nodes.get_mut(id).into_iter().for_each(|node| node.place = None);
        }
    }

    /// Writes at `offset`, or with `None` at the end, where others may be writing too.
    pub fn write(&mut self, handle: u64, offset: Option<u64>, data: &[u8]) -> io::Result<usize> {
        let file = self.writable_file(handle)?;
        let count = match offset {
            Some(offset) => file.write_at(data, offset)?,
            None => pwritev2(&*file, &[IoSlice::new(data)], 0, ReadWriteFlags::APPEND)?,
        };
        self.written_bytes += count as u64;
        Ok(count)
    }

    pub fn writable_file(&self, handle: u64) -> io::Result<Arc<File>> {
        self.check_writable()?;
        Ok(self.handles.get(&handle).ok_or(Errno::BADF)?.1.clone())
    }

    pub fn set_attributes(
        &mut self,
        id: Id,
        handle: Option<u64>,
        new: &stat64,
        valid: SetattrValid,
    ) -> io::Result<()> {
        self.check_writable()?;
        let (file, stat) = self.reach(id)?;
        if valid.contains(SetattrValid::MODE) {
            if kind(&stat).is_symlink() {
                return Err(Errno::OPNOTSUPP.into());
            }
            fs::chmod(path_of(&file), permissions(kind(&stat), new.st_mode))?;
        }
        if valid.intersects(SetattrValid::UID | SetattrValid::GID) {
            let mut presenter = lock(&self.presenter);
            let old = presenter.owner(&stat);
            let uid = if valid.contains(SetattrValid::UID) { new.st_uid } else { old.uid };
            let gid = if valid.contains(SetattrValid::GID) { new.st_gid } else { old.gid };
            presenter.give(&stat, Owner { uid, gid });
        }
        if valid.contains(SetattrValid::SIZE) {
            let open = || self.open_contents(id, OFlags::WRONLY).map(Arc::new);
            let file = handle.map_or_else(open, |handle| self.writable_file(handle))?;
            file.set_len(new.st_size as u64)?;
        }
        if valid.intersects(SetattrValid::ATIME | SetattrValid::MTIME) {
            let time =
                |given, now, tv_sec, tv_nsec| match (valid.contains(given), valid.contains(now)) {
                    (false, _) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
                    (true, true) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
                    (true, false) => {
                        let time = Time::from(tv_sec) * SECOND + Time::from(tv_nsec);
                        let real = lock(&self.presenter).timeline.choose(time);
                        Timespec {
                            tv_sec: real.div_euclid(SECOND) as i64,
                            tv_nsec: real.rem_euclid(SECOND) as i64,
                        }
                    }
                };
            let times = fs::Timestamps {
                last_access: time(
                    SetattrValid::ATIME,
                    SetattrValid::ATIME_NOW,
                    new.st_atime,
                    new.st_atime_nsec,
                ),
                last_modification: time(
                    SetattrValid::MTIME,
                    SetattrValid::MTIME_NOW,
                    new.st_mtime,
                    new.st_mtime_nsec,
                ),
            };
            fs::utimensat(CWD, path_of(&file), &times, AtFlags::empty())?;
        }
        Ok(())
    }
}
