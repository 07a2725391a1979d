//! One folder that a target mounts, and the operations that read it.

use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use fuse_backend_rs::api::filesystem::{DirEntry, Entry};
use libc::stat64;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, SeekFrom, Stat};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use zerosim_shared::sync::lock;

use crate::attributes::Presenter;
use crate::nodes::{Id, Inode, Key, Name, Node, Nodes, Place, ROOT, kind};

/// How long a target may cache what it learns of a read-only tree. It is told of changes instead.
const FOR_EVER: Duration = Duration::from_secs(1 << 30);
/// The most files of a read-only tree that are kept open.
const MAX_KEPT_OPEN: u64 = 16 << 10;
/// The most names that a target may remember as missing from a read-only tree.
const MAX_MISSING: usize = 1 << 20;
/// The folders of the machine that are shown as empty. A target has its own, and ours would give
/// away the memory and environment of the user's processes.
const HIDDEN: [&CStr; 2] = [c"proc", c"sys"];

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadOnly,
    Writable,
}

pub struct Tree {
    pub access: Access,
    pub nodes: Nodes,
    pub presenter: Arc<Mutex<Presenter>>,
    /// The open files of a writable tree, by their handles.
    pub handles: HashMap<u64, (Id, Arc<File>)>,
    pub last_handle: u64,
    /// The files of a read-only tree that have been read lately. A target does not tell us when it
    /// opens one, which saves two requests. Keeping it open lets a program run on after its file
    /// has been replaced.
    pub kept_open: HashMap<Id, Arc<File>>,
    opening_order: VecDeque<Id>,
    pub missing_count: usize,
    pub written_bytes: u64,
}

/// Returns a path that leads to the very file that `file` is, even if that is a link.
pub fn path_of(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Keeps a target from taking the last of this process's descriptors. Linux gives out the lowest that
/// is free, so the number of a `recent` one tells how many are in use.
pub fn check_spare_descriptors(recent: &OwnedFd) -> io::Result<()> {
    let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if recent.as_raw_fd() as u64 > most - most / 4 { Err(Errno::NFILE.into()) } else { Ok(()) }
}

/// Whether a file of a read-only tree is still what the target has cached. A folder always is,
/// since its entries are judged one by one.
pub fn is_unchanged(old: &Stat, new: &Stat) -> bool {
    let both_folders = kind(old).is_dir() && kind(new).is_dir();
    both_folders || version(old) == version(new)
}

pub fn version(stat: &Stat) -> impl PartialEq + use<> {
    let times = (stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec);
    (Inode::of(stat), stat.st_mode, stat.st_size, times)
}

impl Tree {
    pub fn new(
        root: OwnedFd,
        access: Access,
        presenter: Arc<Mutex<Presenter>>,
    ) -> io::Result<Self> {
        Ok(Self {
            access,
            nodes: Nodes::new(root)?,
            presenter,
            handles: HashMap::new(),
            last_handle: 0,
            kept_open: HashMap::new(),
            opening_order: VecDeque::new(),
            missing_count: 0,
            written_bytes: 0,
        })
    }

    /// A writable tree is not cached, so that the target sees what others write there.
    pub fn lifetime(&self) -> Duration {
        if self.access == Access::ReadOnly { FOR_EVER } else { Duration::ZERO }
    }

    fn is_hidden(&self, folder: Id) -> bool {
        let place = self.nodes.get(folder).ok().and_then(|node| node.place.as_ref());
        self.access == Access::ReadOnly
            && place.is_some_and(|at| at.parent == ROOT && HIDDEN.contains(&at.name.as_c_str()))
    }

    pub fn stat_at(&self, place: &Place) -> io::Result<Stat> {
        if self.is_hidden(place.parent) {
            return Err(Errno::NOENT.into());
        }
        let folder = self.nodes.open_folder(place.parent)?;
        Ok(fs::statat(folder, place.name.as_c_str(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn lookup(&mut self, place: Place) -> io::Result<Entry> {
        match self.stat_at(&place) {
            Ok(stat) => self.enter(place, stat),
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.note_missing(place),
            Err(error) => Err(error),
        }
    }

    /// An entry with no inode lets the target remember that a name is missing.
    fn note_missing(&mut self, place: Place) -> io::Result<Entry> {
        if self.access == Access::Writable || self.missing_count >= MAX_MISSING {
            return Err(Errno::NOENT.into());
        }
        self.missing_count +=
            usize::from(self.nodes.get_mut(place.parent)?.missing.insert(place.name));
        Ok(Entry { inode: 0, entry_timeout: FOR_EVER, ..Entry::default() })
    }

    /// Tells the target of the file at a place.
    pub fn enter(&mut self, place: Place, stat: Stat) -> io::Result<Entry> {
        let key = match self.access {
            Access::ReadOnly => Key::Place(place.clone()),
            Access::Writable => Key::Inode(Inode::of(&stat)),
        };
        let is_same = |old: &Node| match self.access {
            Access::ReadOnly => is_unchanged(&old.stat, &stat),
            Access::Writable => kind(&old.stat) == kind(&stat),
        };
        if let Some(old) =
            self.nodes.find(&key).filter(|&id| !self.nodes.get(id).is_ok_and(is_same))
        {
            self.nodes.retire(old);
        }
        Ok(Entry {
            inode: self.nodes.note(key, place, stat)?,
            attr: lock(&self.presenter).show(&stat),
            attr_timeout: self.lifetime(),
            entry_timeout: self.lifetime(),
            ..Entry::default()
        })
    }

    pub fn forget(&mut self, id: Id, count: u64) {
        let missing = self.nodes.get(id).map_or(0, |node| node.missing.len());
        if self.nodes.forget(id, count) {
            self.missing_count = self.missing_count.saturating_sub(missing);
            self.kept_open.remove(&id);
        }
    }

    /// Opens a node as a path. It fails with `ESTALE` if another file has taken the node's place,
    /// unless the target has the node open.
    pub fn reach(&self, id: Id) -> io::Result<(OwnedFd, Stat)> {
        let known = &self.nodes.get(id)?.stat;
        let with_stat = |file: OwnedFd| Ok((fs::fstat(&file)?, file));
        let (stat, file) = match self.nodes.open(id).and_then(with_stat) {
            Ok((stat, file)) if Inode::of(&stat) == Inode::of(known) => (stat, file),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => {
                let (_, file) =
                    self.handles.values().find(|(of, _)| *of == id).ok_or(Errno::STALE)?;
                with_stat(file.try_clone()?.into())?
            }
        };
        Ok((file, stat))
    }

    pub fn attributes(&self, id: Id) -> io::Result<stat64> {
        let node = self.nodes.get(id)?;
        let mut stat = node.stat;
        if self.access == Access::Writable {
            match self.reach(id) {
                Ok((_, now)) => stat = now,
                // It has been deleted, and is a FIFO or a folder that the target still has open.
                Err(_) if node.place.is_none() && id != ROOT => stat.st_nlink = 0,
                Err(error) => return Err(error),
            }
        }
        Ok(lock(&self.presenter).show(&stat))
    }

    pub fn read_link(&self, id: Id) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self.reach(id)?.0, c"", Vec::new())?.into_bytes())
    }

    /// Opens the contents of a node. It has to be a plain file: the target's own kernel provides
    /// its devices, FIFOs and sockets.
    pub fn open_contents(&self, id: Id, flags: OFlags) -> io::Result<File> {
        let (file, stat) = self.reach(id)?;
        // These may be mounted in other places too, such as a chroot.
        let is_kernels =
            [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC].contains(&fs::fstatfs(&file)?.f_type);
        if kind(&stat) != FileType::RegularFile || is_kernels {
            return Err(Errno::PERM.into());
        }
        check_spare_descriptors(&file)?;
        Ok(fs::open(path_of(&file), flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// Returns the open file that a request is for.
    pub fn file(&mut self, id: Id, handle: u64) -> io::Result<Arc<File>> {
        if self.access == Access::Writable {
            return Ok(self.handles.get(&handle).ok_or(Errno::BADF)?.1.clone());
        }
        if let Some(file) = self.kept_open.get(&id) {
            return Ok(file.clone());
        }
        let most = getrlimit(Resource::Nofile).current.map_or(MAX_KEPT_OPEN, |all| all / 4);
        if self.opening_order.len() as u64 >= most.min(MAX_KEPT_OPEN) {
            self.opening_order.pop_front().map(|oldest| self.kept_open.remove(&oldest));
        }
        let file = Arc::new(self.open_contents(id, OFlags::RDONLY)?);
        // A file that has been deleted and made again often gets its old inode.
        let seen = &self.nodes.get(id)?.stat;
        let seen = Duration::new(seen.st_ctime.max(0) as u64, seen.st_ctime_nsec as u32);
        let born =
            file.metadata()?.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        if born > Some(seen) {
            return Err(Errno::STALE.into());
        }
        self.kept_open.insert(id, file.clone());
        self.opening_order.push_back(id);
        Ok(file)
    }

    /// Passes a folder's entries to `add`, from `offset` on, until that has no room and gives 0.
    pub fn list(
        &self,
        id: Id,
        offset: u64,
        add: &mut dyn FnMut(DirEntry) -> io::Result<usize>,
    ) -> io::Result<()> {
        if self.is_hidden(id) {
            return Ok(());
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::open(path_of(&self.nodes.open_folder(id)?), flags, Mode::empty())?;
        let device = fs::fstat(&folder)?.st_dev;
        fs::seek(&folder, SeekFrom::Start(offset))?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&folder, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let shown = DirEntry {
                ino: lock(&self.presenter).inode_number(device, entry.ino()),
                offset: entry.next_entry_cookie(),
                type_: match entry.file_type() {
                    FileType::Unknown => libc::DT_UNKNOWN.into(),
                    known => known.as_raw_mode() >> 12,
                },
                name: entry.file_name().to_bytes(),
            };
            if add(shown)? == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn space(&self) -> io::Result<libc::statvfs64> {
        let stat = fs::fstatvfs(self.nodes.open_folder(ROOT)?)?;
        // SAFETY: `statvfs64` is plain data, valid when zeroed.
        let mut shown: libc::statvfs64 = unsafe { std::mem::zeroed() };
        (shown.f_bsize, shown.f_frsize, shown.f_namemax) =
            (stat.f_bsize, stat.f_frsize, stat.f_namemax);
        (shown.f_blocks, shown.f_bfree, shown.f_bavail) =
            (stat.f_blocks, stat.f_bfree, stat.f_bavail);
        (shown.f_files, shown.f_ffree) = (stat.f_files, stat.f_ffree);
        Ok(shown)
    }
}

pub fn place(parent: Id, name: &CStr) -> io::Result<Place> {
    Ok(Place { parent, name: Name::new(name)? })
}
