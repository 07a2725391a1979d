//! The files that a target's kernel knows of, and the only way in which one is reached.
//!
//! A node has no open descriptor, since a target may know of millions. It has a parent and a name,
//! and is opened by walking down from the root.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, openat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub type Id = u64;
pub const ROOT: Id = 1;

/// The most nodes in a tree, which take about 3 GiB. A target forgets those that it has no room
/// for, but it may have terabytes.
const MAX_NODES: usize = 8 << 20;
/// The most folders above a node. Only a cycle, from folders that were moved, comes near it.
const MAX_DEPTH: usize = 4096;

/// A name that stands for an entry of a folder, and cannot lead anywhere else.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(CString);

impl Name {
    pub fn new(name: &CStr) -> io::Result<Self> {
        match name.to_bytes() {
            b"" | b"." | b".." => Err(Errno::INVAL.into()),
            bytes if bytes.contains(&b'/') => Err(Errno::INVAL.into()),
            bytes if bytes.len() > 1024 => Err(Errno::NAMETOOLONG.into()),
            _ => Ok(Self(name.into())),
        }
    }

    pub fn as_c_str(&self) -> &CStr {
        &self.0
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub parent: Id,
    pub name: Name,
}

/// What makes two lookups give the same node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    /// In a writable tree, a node is a file, whatever names it has.
    Inode(Inode),
    /// In a read-only tree, a node is what was at a place when the target looked.
    Place(Place),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    pub fn of(stat: &Stat) -> Self {
        Self { device: stat.st_dev, number: stat.st_ino }
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub struct Node {
    /// Where it was last seen. The root has no place, and neither has a file that was deleted.
    pub place: Option<Place>,
    /// As it was last seen.
    pub stat: Stat,
    /// The names that the target remembers as missing from this folder.
    pub missing: HashSet<Name>,
    key: Option<Key>,
    /// How many times the target has been told of it, less those that it has forgotten.
    lookups: u64,
}

impl Node {
    /// A node that no lookup gives yet.
    pub fn new(place: Option<Place>, stat: Stat, missing: HashSet<Name>, lookups: u64) -> Self {
        Self { place, stat, missing, key: None, lookups }
    }

    pub fn lookups(&self) -> u64 {
        self.lookups
    }

    /// Whether a lookup can still give it.
    pub fn is_current(&self) -> bool {
        self.key.is_some()
    }
}

pub struct Nodes {
    root: OwnedFd,
    nodes: HashMap<Id, Node>,
    by_key: HashMap<Key, Id>,
    last_id: Id,
}

impl Nodes {
    pub fn new(root: OwnedFd) -> io::Result<Self> {
        let stat = fstat(&root)?;
        let node = Node::new(None, stat, HashSet::new(), 1);
        Ok(Self { root, nodes: [(ROOT, node)].into(), by_key: HashMap::new(), last_id: ROOT })
    }

    pub fn get(&self, id: Id) -> io::Result<&Node> {
        self.nodes.get(&id).ok_or(Errno::STALE.into())
    }

    pub fn get_mut(&mut self, id: Id) -> io::Result<&mut Node> {
        self.nodes.get_mut(&id).ok_or(Errno::STALE.into())
    }

    pub fn find(&self, key: &Key) -> Option<Id> {
        self.by_key.get(key).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (Id, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, node))
    }

    pub fn last_id(&self) -> Id {
        self.last_id
    }

    /// Adds a node that an earlier server has made, along with others up to `last_id`.
    pub fn put_back(&mut self, id: Id, node: Node, last_id: Id) {
        self.nodes.insert(id, node);
        self.last_id = self.last_id.max(id).max(last_id).min(Id::MAX / 2);
    }

    /// Has lookups of `key` give a node that was put back, unless they give another.
    pub fn make_current(&mut self, id: Id, key: Key) -> io::Result<()> {
        if *self.by_key.entry(key.clone()).or_insert(id) == id {
            self.get_mut(id)?.key = Some(key);
        }
        Ok(())
    }

    /// Lists the nodes that a lookup can still give, each after its parent.
    pub fn current(&self) -> Vec<Id> {
        let mut ids: Vec<_> = self.by_key.values().copied().chain([ROOT]).collect();
        ids.sort_unstable();
        ids
    }

    /// Counts a lookup of the node with this key, and makes the node if there is none.
    pub fn note(&mut self, key: Key, place: Place, stat: Stat) -> io::Result<Id> {
        if let Some(id) = self.find(&key) {
            let node = self.get_mut(id)?;
            (node.place, node.stat, node.lookups) = (Some(place), stat, node.lookups + 1);
            return Ok(id);
        }
        if self.nodes.len() >= MAX_NODES {
            return Err(Errno::NFILE.into());
        }
        self.last_id += 1;
        self.by_key.insert(key.clone(), self.last_id);
        let (place, key, missing) = (Some(place), Some(key), HashSet::new());
        self.nodes.insert(self.last_id, Node { place, stat, missing, key, lookups: 1 });
        Ok(self.last_id)
    }

    /// Has the next lookup make a new node. This one lasts until the target forgets it.
    pub fn retire(&mut self, id: Id) {
        if let Some(key) = self.nodes.get_mut(&id).and_then(|node| node.key.take()) {
            self.by_key.remove(&key);
        }
    }

    /// Takes back `count` lookups, and returns whether the node is gone.
    pub fn forget(&mut self, id: Id, count: u64) -> bool {
        let Some(node) = self.nodes.get_mut(&id).filter(|_| id != ROOT) else { return false };
        node.lookups = node.lookups.saturating_sub(count);
        let is_gone = node.lookups == 0;
        if is_gone {
            self.retire(id);
            self.nodes.remove(&id);
        }
        is_gone
    }

    /// Returns the names that lead from the root to a node.
    pub fn path(&self, mut id: Id) -> io::Result<Vec<&Name>> {
        let mut names = Vec::new();
        while id != ROOT {
            let place = self.get(id)?.place.as_ref().filter(|_| names.len() < MAX_DEPTH);
            let place = place.ok_or(Errno::STALE)?;
            names.push(&place.name);
            id = place.parent;
        }
        names.reverse();
        Ok(names)
    }

    /// Opens whatever is now at a node's place, as a path. If that is a link, it is the link that
    /// is opened.
    pub fn open(&self, id: Id) -> io::Result<OwnedFd> {
        match &self.get(id)?.place {
            Some(place) => open_entry(self.open_folder(place.parent)?, &place.name),
            None => self.open_folder(id),
        }
    }

    /// Opens a node that is a folder, as a path.
    pub fn open_folder(&self, id: Id) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let step = |folder, name: &Name| Ok(openat(folder, name.as_c_str(), flags, Mode::empty())?);
        self.path(id)?.into_iter().try_fold(self.root.try_clone()?, step)
    }
}

/// Opens an entry of a folder as a path. This fails if `folder` is a link, and follows none.
pub fn open_entry(folder: impl AsFd, name: &Name) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(folder, name.as_c_str(), flags, Mode::empty())?)
}
