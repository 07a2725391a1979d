//! What a checkpoint keeps of the server, so that another can take its place.
//!
//! The target's kernel knows files by the numbers of their nodes and handles. The next server gives
//! each number to whatever is then at the same path, since neither inodes nor descriptors outlast a
//! reboot. This is a stored format: add nothing to these structs, and change nothing in them.

use std::collections::HashMap;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, Stat, fcntl_getfl, fstat};
use serde::{Deserialize, Serialize};
use zerosim_shared::sync::lock;

use crate::attributes::Owner;
use crate::nodes::{Id, Inode, Key, Name, Node, Place, ROOT, kind};
use crate::timeline::Timeline;
use crate::tree::{Access, Tree, path_of};

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub(crate) trees: Vec<SavedTree>,
    pub(crate) timeline: Timeline,
    pub(crate) devices: HashMap<u64, u64>,
    pub(crate) given: HashMap<Inode, Owner>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedTree {
    nodes: Vec<SavedNode>,
    last_id: Id,
    handles: Vec<SavedHandle>,
    last_handle: u64,
}

#[derive(Serialize, Deserialize)]
struct SavedNode {
    id: Id,
    place: Option<(Id, CString)>,
    stat: [i64; 12],
    missing: Vec<CString>,
    lookups: u64,
    is_current: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedHandle {
    handle: u64,
    node: Id,
    access: u32,
    /// If no path leads to the file any more, its index among the nameless ones.
    nameless: Option<usize>,
}

fn flatten(s: &Stat) -> [i64; 12] {
    let [dev, ino, nlink] = [s.st_dev, s.st_ino, s.st_nlink].map(|n| n as i64);
    let [mode, uid, gid] = [s.st_mode, s.st_uid, s.st_gid].map(i64::from);
    let [m_ns, c_ns] = [s.st_mtime_nsec, s.st_ctime_nsec].map(|n| n as i64);
    [dev, ino, nlink, mode, uid, gid, s.st_size, s.st_blocks, s.st_mtime, m_ns, s.st_ctime, c_ns]
}

fn unflatten(numbers: [i64; 12], mut s: Stat) -> Stat {
    let [dev, ino, nlink, mode, uid, gid, size, blocks, mtime, m_ns, ctime, c_ns] = numbers;
    [s.st_dev, s.st_ino, s.st_nlink] = [dev, ino, nlink].map(|n| n as u64);
    [s.st_mode, s.st_uid, s.st_gid] = [mode, uid, gid].map(|n| n as u32);
    [s.st_mtime_nsec, s.st_ctime_nsec] = [m_ns, c_ns].map(|n| n as u64 % 1_000_000_000);
    (s.st_size, s.st_blocks, s.st_mtime, s.st_ctime) = (size, blocks, mtime, ctime);
    s
}

/// Whether a file of a read-only tree still has the contents that the target has cached. Its inode
/// says so only on the same device, whose number may change at a reboot.
fn has_same_contents(old: &Stat, new: &Stat) -> bool {
    let version = |s: &Stat| (s.st_mode, s.st_size, s.st_mtime, s.st_mtime_nsec);
    let changed = |s: &Stat| (s.st_ino, s.st_ctime, s.st_ctime_nsec);
    version(old) == version(new) && (old.st_dev != new.st_dev || changed(old) == changed(new))
}

impl Tree {
    /// Adds the open files that have no name any more to `nameless`.
    pub fn save(&self, nameless: &mut Vec<File>) -> io::Result<SavedTree> {
        let name = |name: &Name| name.as_c_str().to_owned();
        let node = |(id, node): (Id, &Node)| SavedNode {
            id,
            place: node.place.as_ref().map(|place| (place.parent, name(&place.name))),
            stat: flatten(&node.stat),
            missing: node.missing.iter().map(name).collect(),
            lookups: node.lookups(),
            is_current: node.is_current(),
        };
        let (mut handles, mut indices) = (Vec::new(), HashMap::new());
        for (&handle, (id, file)) in &self.handles {
            let there = self.nodes.open(*id).and_then(|there| Ok(Inode::of(&fstat(there)?)));
            if there.ok() != Some(Inode::of(&fstat(file)?)) && !indices.contains_key(id) {
                indices.insert(*id, nameless.len());
                nameless.push(File::open(path_of(file))?);
            }
            let access = (fcntl_getfl(file)? & OFlags::ACCMODE).bits();
            handles.push(SavedHandle {
                handle,
                node: *id,
                access,
                nameless: indices.get(id).copied(),
            });
        }
        let nodes = self.nodes.all().map(node).collect();
        Ok(SavedTree {
            nodes,
            last_id: self.nodes.last_id(),
            handles,
            last_handle: self.last_handle,
        })
    }

    /// The files that the target has open, and its sockets and FIFOs, by their paths in the tree.
    pub fn paths_in_use(&self) -> Vec<PathBuf> {
        let is_special =
            |node: &Node| matches!(kind(&node.stat), FileType::Socket | FileType::Fifo);
        let special = self.nodes.all().filter(|(_, node)| is_special(node)).map(|(id, _)| id);
        let ids = self.handles.values().map(|(id, _)| *id).chain(special);
        let part = |name: &Name| OsStr::from_bytes(name.as_c_str().to_bytes()).to_owned();
        let paths = ids.filter_map(|id| self.nodes.path(id).ok());
        paths.map(|names| names.into_iter().map(part).collect()).collect()
    }

    /// Takes over the nodes and handles of a saved tree. `given` has the owners that the target had
    /// given to files, by their old inodes.
    pub fn restore(
        &mut self,
        saved: SavedTree,
        given: &HashMap<Inode, Owner>,
        nameless: &[File],
    ) -> io::Result<()> {
        let root = self.nodes.get(ROOT)?.stat;
        for SavedNode { id, place, stat, missing, lookups, .. } in &saved.nodes {
            let place = place.as_ref().map(|(parent, name)| crate::tree::place(*parent, name));
            let missing = missing.iter().map(|name| Name::new(name)).collect::<Result<_, _>>()?;
            let node = Node::new(place.transpose()?, unflatten(*stat, root), missing, *lookups);
            self.missing_count += node.missing.len();
            self.nodes.put_back(*id, node, saved.last_id);
        }
        for node in saved.nodes.iter().filter(|node| node.is_current || node.id == ROOT) {
            self.find_again(node.id, given)?;
        }

        for SavedHandle { handle, node, access, nameless: index } in saved.handles {
            let file = match index.and_then(|index| nameless.get(index)) {
                Some(file) => {
                    self.nodes.retire(node);
                    let node = self.nodes.get_mut(node)?;
                    (node.place, node.stat) = (None, fstat(file)?);
                    file.try_clone()
                }
                None => {
                    self.open_contents(node, OFlags::from_bits_retain(access) & OFlags::ACCMODE)
                }
            };
            // If it has gone from a share, the target gets an error when it uses the handle.
            if let (Ok(file), Access::Writable) = (file, self.access) {
                self.handles.insert(handle, (node, Arc::new(file)));
            }
        }
        self.last_handle = saved.last_handle;
        Ok(())
    }

    /// Makes a node stand for the file that is now at its place, if that can pass for the old one.
    /// In a read-only tree, the others are left for [`Tree::changes`] to find.
    fn find_again(&mut self, id: Id, given: &HashMap<Inode, Owner>) -> io::Result<()> {
        let Node { place, stat: old, .. } = self.nodes.get(id)?;
        let (place, old): (Option<Place>, Stat) = (place.clone(), *old);
        let new = self.nodes.open(id).ok().and_then(|file| fstat(file).ok());
        let new = new.filter(|new| kind(new) == kind(&old));
        let key = match (self.access, new) {
            (Access::Writable, Some(new)) => {
                if let Some(&owner) = given.get(&Inode::of(&old)) {
                    lock(&self.presenter).give(&new, owner);
                }
                self.nodes.get_mut(id)?.stat = new;
                Some(Key::Inode(Inode::of(&new)))
            }
            (Access::Writable, None) => None,
            (Access::ReadOnly, new) => {
                if let Some(new) = new.filter(|new| has_same_contents(&old, new)) {
                    self.nodes.get_mut(id)?.stat = new;
                }
                place.map(Key::Place)
            }
        };
        key.filter(|_| id != ROOT).map_or(Ok(()), |key| self.nodes.make_current(id, key))
    }
}
