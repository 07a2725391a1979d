//! Translates the requests of FUSE into operations on a tree.
//!
//! A request that is not here fails with `ENOSYS`, and the target's kernel then does without it.
//! It keeps locks itself, and has no extended attributes.

use std::ffi::CStr;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::CreateIn;
use fuse_backend_rs::api::filesystem::{
    Context, DirEntry, Entry, FileSystem, FsOptions, OpenOptions, SetattrValid, ZeroCopyReader,
    ZeroCopyWriter,
};
use libc::{stat64, statvfs64};
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use zerosim_shared::files::MAX_TRANSFER;
use zerosim_shared::sync::lock;

use crate::attributes::Owner;
use crate::nodes::Id;
use crate::tree::{Access, Tree, path_of, place};
use crate::writes::New;

pub struct Fuse(pub Arc<Mutex<Tree>>);

impl Fuse {
    fn tree(&self) -> MutexGuard<'_, Tree> {
        lock(&self.0)
    }

    /// The answer that stops the target from telling us of each open, in a read-only tree.
    fn wants_opens(&self) -> io::Result<()> {
        if self.tree().access == Access::Writable { Ok(()) } else { Err(Errno::NOSYS.into()) }
    }
}

fn maker(context: &Context) -> Owner {
    Owner { uid: context.uid, gid: context.gid }
}

fn buffer(size: u32) -> io::Result<Vec<u8>> {
    if size as usize > MAX_TRANSFER { Err(Errno::INVAL.into()) } else { Ok(vec![0; size as usize]) }
}

impl FileSystem for Fuse {
    type Inode = Id;
    type Handle = u64;

    fn init(&self, _offered: FsOptions) -> io::Result<FsOptions> {
        let large = FsOptions::ASYNC_READ | FsOptions::BIG_WRITES | FsOptions::MAX_PAGES;
        Ok(match self.tree().access {
            Access::ReadOnly => large | FsOptions::CACHE_SYMLINKS,
            // Each write comes to us at once, so a target that dies leaves what it had written.
            Access::Writable => large | FsOptions::AUTO_INVAL_DATA | FsOptions::ATOMIC_O_TRUNC,
        })
    }

    fn lookup(&self, _: &Context, parent: Id, name: &CStr) -> io::Result<Entry> {
        self.tree().lookup(place(parent, name)?)
    }

    fn forget(&self, _: &Context, id: Id, count: u64) {
        self.tree().forget(id, count);
    }

    fn getattr(&self, _: &Context, id: Id, _: Option<u64>) -> io::Result<(stat64, Duration)> {
        let tree = self.tree();
        Ok((tree.attributes(id)?, tree.lifetime()))
    }

    fn setattr(
        &self,
        context: &Context,
        id: Id,
        new: stat64,
        handle: Option<u64>,
        valid: SetattrValid,
    ) -> io::Result<(stat64, Duration)> {
        self.tree().set_attributes(id, handle, &new, valid)?;
        self.getattr(context, id, handle)
    }

    fn readlink(&self, _: &Context, id: Id) -> io::Result<Vec<u8>> {
        self.tree().read_link(id)
    }

    fn symlink(&self, context: &Context, to: &CStr, parent: Id, name: &CStr) -> io::Result<Entry> {
        self.tree().make(place(parent, name)?, New::Link(to), maker(context))
    }

    fn mknod(
        &self,
        context: &Context,
        parent: Id,
        name: &CStr,
        mode: u32,
        _device: u32,
        _umask: u32,
    ) -> io::Result<Entry> {
        self.tree().make(place(parent, name)?, New::Node(mode), maker(context))
    }

    fn mkdir(
        &self,
        context: &Context,
        parent: Id,
        name: &CStr,
        mode: u32,
        _umask: u32,
    ) -> io::Result<Entry> {
        self.tree().make(place(parent, name)?, New::Folder(mode), maker(context))
    }

    fn unlink(&self, _: &Context, parent: Id, name: &CStr) -> io::Result<()> {
        self.tree().remove(&place(parent, name)?, AtFlags::empty())
    }

    fn rmdir(&self, _: &Context, parent: Id, name: &CStr) -> io::Result<()> {
        self.tree().remove(&place(parent, name)?, AtFlags::REMOVEDIR)
    }

    fn rename(
        &self,
        _: &Context,
        old_parent: Id,
        old_name: &CStr,
        parent: Id,
        name: &CStr,
        flags: u32,
    ) -> io::Result<()> {
        self.tree().rename(place(old_parent, old_name)?, place(parent, name)?, flags)
    }

    fn link(&self, _: &Context, id: Id, parent: Id, name: &CStr) -> io::Result<Entry> {
        self.tree().link(id, place(parent, name)?)
    }

    fn open(
        &self,
        _: &Context,
        id: Id,
        flags: u32,
        _: u32,
    ) -> io::Result<(Option<u64>, OpenOptions, Option<u32>)> {
        self.wants_opens()?;
        Ok((Some(self.tree().open(id, flags)?), OpenOptions::empty(), None))
    }

    fn create(
        &self,
        context: &Context,
        parent: Id,
        name: &CStr,
        args: CreateIn,
    ) -> io::Result<(Entry, Option<u64>, OpenOptions, Option<u32>)> {
        let (entry, handle) =
            self.tree().create(place(parent, name)?, args.flags, args.mode, maker(context))?;
        Ok((entry, Some(handle), OpenOptions::empty(), None))
    }

    fn release(
        &self,
        _: &Context,
        _: Id,
        _: u32,
        handle: u64,
        _: bool,
        _: bool,
        _: Option<u64>,
    ) -> io::Result<()> {
        self.tree().handles.remove(&handle);
        Ok(())
    }

    fn read(
        &self,
        _: &Context,
        id: Id,
        handle: u64,
        reply: &mut dyn ZeroCopyWriter,
        size: u32,
        offset: u64,
        _: Option<u64>,
        _: u32,
    ) -> io::Result<usize> {
        let (file, mut data, mut count) = (self.tree().file(id, handle)?, buffer(size)?, 0);
        // The target takes a short read for the end of the file.
        while count < data.len() {
            match file.read_at(&mut data[count..], offset.saturating_add(count as u64))? {
                0 => break,
                more => count += more,
            }
        }
        reply.write_all(&data[..count]).map(|()| count)
    }

    fn write(
        &self,
        _: &Context,
        _: Id,
        handle: u64,
        request: &mut dyn ZeroCopyReader,
        size: u32,
        offset: u64,
        _: Option<u64>,
        is_from_mapping: bool,
        flags: u32,
        _: u32,
    ) -> io::Result<usize> {
        let mut data = buffer(size)?;
        request.read_exact(&mut data)?;
        let appends = flags & OFlags::APPEND.bits() != 0 && !is_from_mapping;
        self.tree().write(handle, (!appends).then_some(offset), &data)
    }

    fn fallocate(
        &self,
        _: &Context,
        _: Id,
        handle: u64,
        mode: u32,
        offset: u64,
        length: u64,
    ) -> io::Result<()> {
        let file = self.tree().writable_file(handle)?;
        Ok(fs::fallocate(&*file, FallocateFlags::from_bits_retain(mode), offset, length)?)
    }

    fn lseek(&self, _: &Context, id: Id, handle: u64, offset: u64, whence: u32) -> io::Result<u64> {
        let to = match whence as i32 {
            libc::SEEK_DATA => SeekFrom::Data(offset),
            libc::SEEK_HOLE => SeekFrom::Hole(offset),
            _ => return Err(Errno::INVAL.into()),
        };
        Ok(fs::seek(&*self.tree().file(id, handle)?, to)?)
    }

    fn fsync(&self, _: &Context, _: Id, only_data: bool, handle: u64) -> io::Result<()> {
        self.wants_opens()?;
        let file = self.tree().writable_file(handle)?;
        if only_data { file.sync_data() } else { file.sync_all() }
    }

    fn opendir(&self, _: &Context, _: Id, _: u32) -> io::Result<(Option<u64>, OpenOptions)> {
        self.wants_opens().map(|()| (None, OpenOptions::empty()))
    }

    fn readdir(
        &self,
        _: &Context,
        id: Id,
        _: u64,
        _: u32,
        offset: u64,
        add: &mut dyn FnMut(DirEntry) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.tree().list(id, offset, add)
    }

    fn fsyncdir(&self, _: &Context, id: Id, _: bool, _: u64) -> io::Result<()> {
        self.wants_opens()?;
        let folder = self.tree().nodes.open_folder(id)?;
        Ok(fs::fsync(fs::open(path_of(&folder), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)?)
    }

    fn releasedir(&self, _: &Context, _: Id, _: u32, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn statfs(&self, _: &Context, _: Id) -> io::Result<statvfs64> {
        self.tree().space()
    }
}
