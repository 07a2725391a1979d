//! Follows what each of a target's processes has mapped for execution.
//!
//! A sample does not say which process it is of. But addresses are random, so few processes have
//! code at a given one, and those that a fork has made share one [`Space`].

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;

use zerosim_shared::mappings::{Change, FileId, Mapping};

const MAX_SPACES: usize = 16_384;
const MAX_MAPPINGS: usize = 4096;
/// The most mappings that all spaces may have between them.
const MAX_AREAS: usize = 1 << 20;
const MAX_PROCESSES: usize = 1 << 20;
const MAX_FILES: usize = 16_384;
const MAX_NAME: usize = 4096;

/// A file as the target has it.
pub struct Source {
    pub id: FileId,
    pub path: Box<Path>,
    pub head: Vec<u8>,
}

#[derive(Clone)]
struct Area {
    end: u64,
    offset: u64,
    source: Option<Rc<Source>>,
}

#[derive(Clone, Default)]
pub struct Space {
    pub process: String,
    areas: BTreeMap<u64, Area>,
    users: usize,
    /// When it was last in use, in nanoseconds.
    left_at: u64,
}

/// What is at an address: an offset in a file, or else code that has no file.
pub type Place = Option<(Rc<Source>, u64)>;

impl Space {
    pub fn place(&self, address: u64) -> Option<Place> {
        let (start, area) = self.areas.range(..=address).next_back()?;
        let offset = area.offset.wrapping_add(address - start);
        (address < area.end).then(|| area.source.clone().map(|source| (source, offset)))
    }

    /// The starts of the areas that have some of a range.
    fn overlaps(&self, start: u64, end: u64) -> Vec<u64> {
        let areas = self.areas.range(..end).rev().take_while(|(_, area)| area.end > start);
        areas.map(|(start, _)| *start).collect()
    }
}

#[derive(Default)]
pub struct Spaces {
    all: HashMap<u64, Space>,
    areas: usize,
    last: u64,
    of_process: HashMap<u32, u64>,
    sources: HashMap<FileId, Rc<Source>>,
}

impl Spaces {
    pub fn iter(&self) -> impl Iterator<Item = &Space> {
        self.all.values()
    }

    /// Forgets the spaces that nobody has used since `time_ns`.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.all.retain(|_, space| space.users > 0 || space.left_at >= time_ns);
        self.areas = self.all.values().map(|space| space.areas.len()).sum();
    }

    pub fn apply(&mut self, change: Change, now_ns: u64) {
        match change {
            Change::File { id, path, head } => {
                if self.sources.len() < MAX_FILES && path.len().max(head.len()) <= MAX_NAME {
                    let path = Path::new(&path).into();
                    self.sources.entry(id).or_insert(Source { id, path, head }.into());
                }
            }
            Change::Exec { pid, name } => {
                let process = name.chars().take(64).collect();
                self.enter_new(pid, Space { process, ..Space::default() }, now_ns);
            }
            Change::Fork { parent, child } => {
                self.enter(child, self.of_process.get(&parent).copied(), now_ns);
            }
            Change::Exit { pid } => self.enter(pid, None, now_ns),
            Change::Map { pid, mapping } => drop(self.map(pid, &mapping, now_ns)),
        }
    }

    fn map(&mut self, pid: u32, mapping: &Mapping, now_ns: u64) -> Option<()> {
        let Mapping { start, end, offset, file } = *mapping;
        let source = file.and_then(|id| self.sources.get(&id).cloned());
        if self.areas >= MAX_AREAS {
            self.enter(pid, None, now_ns);
        }
        let space = self.all.get_mut(self.of_process.get(&pid)?)?;
        let covered = space.overlaps(start, end);
        let change = |space: &mut Space| {
            covered.iter().for_each(|start| drop(space.areas.remove(start)));
            if space.areas.len() < MAX_MAPPINGS {
                space.areas.insert(start, Area { end, offset, source });
            }
        };
        // Samples that have yet to be named may be of the file that is being replaced.
        if space.users > 1 || covered.iter().any(|start| space.areas[start].source.is_some()) {
            let mut copy = space.clone();
            change(&mut copy);
            self.enter_new(pid, copy, now_ns);
        } else {
            change(space);
            self.areas += 1;
        }
        Some(())
    }

    fn enter_new(&mut self, pid: u32, space: Space, now_ns: u64) {
        (self.last, self.areas) = (self.last + 1, self.areas + space.areas.len());
        let has_room = self.all.len() < MAX_SPACES;
        self.all.extend(has_room.then_some((self.last, Space { users: 0, ..space })));
        self.enter(pid, has_room.then_some(self.last), now_ns);
    }

    fn enter(&mut self, pid: u32, new: Option<u64>, now_ns: u64) {
        if let Some(old) = self.of_process.remove(&pid).and_then(|old| self.all.get_mut(&old)) {
            (old.users, old.left_at) = (old.users - 1, now_ns);
        }
        let new = new.filter(|_| self.of_process.len() < MAX_PROCESSES);
        if let Some((number, space)) = new.and_then(|new| Some((new, self.all.get_mut(&new)?))) {
            space.users += 1;
            self.of_process.insert(pid, number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_shares_its_parents_space_until_it_maps_something() {
        let map = |pid, start, file| Change::Map {
            pid,
            mapping: Mapping { start, end: start + 10, offset: 100, file },
        };
        let mut spaces = Spaces::default();
        let offsets = |spaces: &Spaces, address| {
            let places = spaces.iter().filter_map(|space| space.place(address));
            let mut offsets: Vec<_> = places.map(|place| place.map(|(_, offset)| offset)).collect();
            offsets.sort();
            offsets
        };
        spaces.apply(Change::File { id: 7, path: "/a".into(), head: Vec::new() }, 0);
        spaces.apply(Change::Exec { pid: 1, name: "a".into() }, 0);
        spaces.apply(map(1, 20, Some(7)), 0);
        spaces.apply(Change::Fork { parent: 1, child: 2 }, 0);
        assert_eq!((offsets(&spaces, 25), offsets(&spaces, 30)), (vec![Some(105)], vec![]));

        spaces.apply(map(2, 22, None), 0);
        spaces.apply(Change::Exit { pid: 1 }, 5);
        spaces.forget_before(5);
        assert_eq!(offsets(&spaces, 25), [None, Some(105)]);
        spaces.forget_before(6);
        assert_eq!(offsets(&spaces, 25), [None]);
    }
}
