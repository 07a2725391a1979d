//! Finds what has changed in a read-only tree since the target looked, so that it can drop that
//! from its caches. The cost is one `stat` for each name that the target remembers.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::fstat;
use zerosim_shared::files::Change;

use crate::nodes::{Id, Name, Place, kind};
use crate::tree::{Tree, is_unchanged, version};

fn text(name: &Name) -> OsString {
    OsStr::from_bytes(name.as_c_str().to_bytes()).into()
}

impl Tree {
    pub fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for id in self.nodes.current() {
            changes.extend(self.change_of(id));
            changes.extend(self.arrivals_in(id));
        }
        changes
    }

    fn change_of(&mut self, id: Id) -> Option<Change> {
        let new = self.nodes.open(id).ok().and_then(|file| fstat(file).ok());
        let node = self.nodes.get_mut(id).ok()?;
        if let Some(new) = new.filter(|new| is_unchanged(&node.stat, new)) {
            let old = std::mem::replace(&mut node.stat, new);
            return (version(&old) != version(&new)).then_some(Change::Listing { folder: id });
        }

        let (was, Place { parent, name }) = (kind(&node.stat), node.place.clone()?);
        // A folder that is made again gets its old node, as a process may still be in it.
        if !was.is_dir() {
            self.nodes.retire(id);
        }
        let path = self.nodes.path(id).ok().filter(|_| was.is_file());
        let file = path.map(|names| names.into_iter().map(text).collect::<PathBuf>().into());
        Some(Change::Entry { folder: parent, name: text(&name), file })
    }

    /// The names that the target remembers as missing from a folder, and that are there now.
    fn arrivals_in(&mut self, folder: Id) -> Vec<Change> {
        let missing = self.nodes.get(folder).into_iter().flat_map(|node| &node.missing);
        let place = |name: &Name| Place { parent: folder, name: name.clone() };
        let arrived: Vec<_> =
            missing.filter(|n| self.stat_at(&place(n)).is_ok()).cloned().collect();
        if let Ok(node) = self.nodes.get_mut(folder) {
            for name in &arrived {
                node.missing.remove(name);
            }
        }
        self.missing_count -= arrived.len();
        arrived.iter().map(|name| Change::Entry { folder, name: text(name), file: None }).collect()
    }
}
