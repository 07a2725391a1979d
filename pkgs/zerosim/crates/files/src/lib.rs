//! Serves the user's files to a target, in the protocol of FUSE.
//!
//! The server runs on the user's machine, with the user's rights. The target's agent and the
//! platform only carry its bytes, and neither is trusted. A target can read whatever the user can,
//! but for `/proc`, `/sys` and devices. It can write only inside the trees that are writable.
//!
//! That rests on one rule, which [`nodes`] keeps: a file is reached only from the root of its tree,
//! by one plain name at a time, and no link is ever followed. The target's own kernel follows them.

mod attributes;
mod changes;
mod fuse;
mod nodes;
mod saved;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod writes;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use fuse_backend_rs::api::server::Server as Protocol;
use fuse_backend_rs::transport::{FuseBuf, FuseDevWriter, Reader};
use rustix::fs::{MemfdFlags, memfd_create};
use zerosim_shared::files::{Change, Header, MAX_MESSAGE};
use zerosim_shared::sync::lock;

pub use self::attributes::Owner;
use self::attributes::Presenter;
use self::fuse::Fuse;
pub use self::saved::Saved;
use self::tree::{Access, Tree};

pub struct Server {
    /// The whole machine, which is read-only, and then each writable folder.
    trees: Vec<(Arc<Mutex<Tree>>, Protocol<Fuse>)>,
    presenter: Arc<Mutex<Presenter>>,
    /// The library builds each reply in `buffer`, and can only write it to a file.
    reply: File,
    buffer: Vec<u8>,
}

impl Server {
    /// Serves `machine` read-only, and each of `writable`. The user's own files are shown as
    /// belonging to `owner`.
    pub fn new(machine: OwnedFd, writable: Vec<OwnedFd>, owner: Owner) -> io::Result<Self> {
        let presenter = Arc::new(Mutex::new(Presenter::new(owner)));
        let roots = [(machine, Access::ReadOnly)]
            .into_iter()
            .chain(writable.into_iter().map(|root| (root, Access::Writable)));
        let serve = |(root, access)| {
            let tree = Arc::new(Mutex::new(Tree::new(root, access, presenter.clone())?));
            Ok((tree.clone(), Protocol::new(Fuse(tree))))
        };
        Ok(Self {
            trees: roots.map(serve).collect::<io::Result<_>>()?,
            presenter,
            reply: memfd_create("reply", MemfdFlags::CLOEXEC)?.into(),
            buffer: vec![0; MAX_MESSAGE],
        })
    }

    /// Carries out a request, which is a [`Header`] and a message of FUSE. The reply is empty if
    /// the request needs none, or makes no sense.
    pub fn answer(&mut self, request: &mut [u8]) -> Vec<u8> {
        self.try_answer(request).unwrap_or_default()
    }

    fn try_answer(&mut self, request: &mut [u8]) -> Option<Vec<u8>> {
        let (header, message) = request.split_first_chunk_mut()?;
        let Header { tree, time_of_day } = Header::from_bytes(header);
        let (_, protocol) = self.trees.get(usize::from(tree))?;
        lock(&self.presenter).timeline.note(SystemTime::now(), time_of_day);

        self.reply.rewind().ok()?;
        let reader = Reader::<()>::from_fuse_buffer(FuseBuf::new(message)).ok()?;
        let writer = FuseDevWriter::new(self.reply.as_raw_fd(), &mut self.buffer).ok()?;
        // Some errors have a reply, so go by what was written.
        let _ = protocol.handle_message(reader, writer.into(), None, None);
        // Whatever the request has written was written at that time of the target's.
        lock(&self.presenter).timeline.note(SystemTime::now(), time_of_day);
        let mut reply = vec![0; self.reply.stream_position().ok()? as usize];
        self.reply.rewind().and_then(|()| self.reply.read_exact(&mut reply)).ok()?;
        Some(reply)
    }

    /// Lists what has changed on the machine, among the files that the target has looked at.
    pub fn changes(&self) -> Vec<Change> {
        lock(&self.trees[0].0).changes()
    }

    /// Returns the server's state, and the files that the target has open but has deleted.
    pub fn save(&self) -> io::Result<(Saved, Vec<File>)> {
        let mut nameless = Vec::new();
        let trees = self.trees.iter().map(|(tree, _)| lock(tree).save(&mut nameless));
        let trees = trees.collect::<io::Result<_>>()?;
        let Presenter { timeline, devices, given, .. } = &*lock(&self.presenter);
        let (timeline, devices, given) = (timeline.paused(), devices.clone(), given.clone());
        Ok((Saved { trees, timeline, devices, given }, nameless))
    }

    /// Takes the place of a saved server, which had as many trees. `nameless` has a copy of each of
    /// its deleted files.
    pub fn restore(&mut self, saved: Saved, nameless: &[File]) -> io::Result<()> {
        let Saved { trees, timeline, devices, given } = saved;
        if trees.len() != self.trees.len() {
            return Err(io::Error::other("the saved target had other shares"));
        }
        let mut presenter = lock(&self.presenter);
        (presenter.timeline, presenter.devices) = (timeline, devices);
        drop(presenter);
        let mut pairs = self.trees.iter().zip(trees);
        pairs.try_for_each(|((tree, _), saved)| lock(tree).restore(saved, &given, nameless))
    }

    /// The files of a tree that a restored target cannot do without.
    pub fn paths_in_use(&self, tree: u8) -> Vec<PathBuf> {
        lock(&self.trees[usize::from(tree)].0).paths_in_use()
    }

    /// How much the target has written to all the trees.
    pub fn written_bytes(&self) -> u64 {
        self.trees.iter().map(|(tree, _)| lock(tree).written_bytes).sum()
    }
}
