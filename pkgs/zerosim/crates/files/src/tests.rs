//! Tests the server as a target would reach it: by the bytes of FUSE's messages.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::Opcode;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use zerosim_shared::files::{Change, Header};

use crate::{Owner, Server};

const MACHINE: u8 = 0;
const SHARE: u8 = 1;
const ROOT: u64 = 1;

/// A small machine with one share, in which the user has left links to the rest.
struct Machine {
    top: TempDir,
    server: Server,
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn named(before: &[u8], name: &str) -> Vec<u8> {
    [before, name.as_bytes(), b"\0"].concat()
}

impl Machine {
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().join(name);
        for folder in ["share/a", "outside/a", "proc"] {
            fs::create_dir_all(path(folder)).unwrap();
        }
        for file in ["share/b", "outside/b", "b", "proc/b"] {
            fs::write(path(file), "the user's").unwrap();
        }
        symlink("../outside", path("share/folder-link")).unwrap();
        symlink(path("outside/b"), path("share/file-link")).unwrap();
        let open = |name| File::open(path(name)).unwrap().into();
        let server = Server::new(open(""), vec![open("share")], Owner::ROOT).unwrap();
        Self { top, server }
    }

    /// Returns the body of the reply, or its error.
    fn ask(&mut self, tree: u8, opcode: u32, node: u64, body: &[u8]) -> Result<Vec<u8>, i32> {
        let header = Header { tree, time_of_day: Duration::ZERO }.to_bytes();
        let start = words(&[40 + body.len() as u32, opcode, 1, 0]);
        let mut request = [&header[..], &start, &node.to_le_bytes(), &[0; 16], body].concat();
        let reply = self.server.answer(&mut request);
        match reply.get(4..8).map(|error| i32::from_le_bytes(error.try_into().unwrap())) {
            Some(0) => Ok(reply[16..].to_vec()),
            error => Err(-error.unwrap_or(0)),
        }
    }

    fn lookup(&mut self, tree: u8, path: &str) -> Result<u64, i32> {
        path.split('/').try_fold(ROOT, |folder, name| {
            let entry = self.ask(tree, Opcode::Lookup as u32, folder, &named(b"", name))?;
            Ok(u64::from_le_bytes(entry[..8].try_into().unwrap()))
        })
    }

    fn read(&mut self, node: u64) -> Result<Vec<u8>, i32> {
        self.ask(MACHINE, Opcode::Read as u32, node, &words(&[0, 0, 0, 0, 99, 0, 0, 0, 0, 0]))
    }

    /// Everything about the files outside the share that a target must not change.
    fn outside(&self) -> BTreeMap<PathBuf, String> {
        let describe = |path: PathBuf| {
            let file = path.symlink_metadata().unwrap();
            let facts = (file.mode(), file.nlink(), file.modified().ok(), fs::read(&path).ok());
            (path, format!("{facts:?}"))
        };
        let share = self.top.path().join("share");
        walk(self.top.path()).into_iter().filter(|p| !p.starts_with(&share)).map(describe).collect()
    }
}

fn walk(path: &Path) -> Vec<PathBuf> {
    let entries = (!path.is_symlink()).then(|| fs::read_dir(path).ok()).flatten();
    let below = entries.into_iter().flatten().flat_map(|entry| walk(&entry.unwrap().path()));
    below.chain([path.into()]).collect()
}

/// A request that is well formed, with names and numbers that are likely to mean something.
fn request() -> impl Strategy<Value = (Opcode, Vec<u8>)> {
    let name = || {
        let plain = select(&["a", "b", "c", "folder-link", "file-link", "outside"][..]);
        let odd = select(&["..", ".", "", "../b", "../outside", "folder-link/b", "a/../../c"][..]);
        prop_oneof![3 => plain, 1 => odd]
    };
    let flags = || select(&[0, 1, 2, 0o1002, 0o1102, 0o2101, 0o20200002][..]);
    let mode = || select(&[0o100755, 0o106777, 0o020666, 0o060666, 0o010700, 0o040777][..]);
    let small = || 1..7u32;
    prop_oneof![
        6 => name().prop_map(|n| (Opcode::Lookup, named(b"", n))),
        2 => (name(), name()).prop_map(|(n, to)| (Opcode::Symlink, named(&named(b"", n), to))),
        1 => (name(), mode()).prop_map(|(n, m)| (Opcode::Mkdir, named(&words(&[m, 0]), n))),
        1 => (name(), mode()).prop_map(|(n, m)| (Opcode::Mknod, named(&words(&[m, 259, 0, 0]), n))),
        2 => (name(), flags(), mode()).prop_map(|(n, f, m)| (Opcode::Create, named(&words(&[f, m, 0, 0]), n))),
        1 => name().prop_map(|n| (Opcode::Unlink, named(b"", n))),
        1 => name().prop_map(|n| (Opcode::Rmdir, named(b"", n))),
        1 => (small(), name()).prop_map(|(id, n)| (Opcode::Link, named(&words(&[id, 0]), n))),
        3 => (small(), 0..5u32, name(), name()).prop_map(|(id, flags, from, to)| {
            (Opcode::Rename2, named(&named(&words(&[id, 0, flags, 0]), from), to))
        }),
        2 => flags().prop_map(|flags| (Opcode::Open, words(&[flags, 0]))),
        2 => small().prop_map(|handle| (Opcode::Write, words(&[handle, 0, 0, 0, 4, 0, 0, 0, 0, 0, 7]))),
        1 => small().prop_map(|handle| (Opcode::Fallocate, words(&[handle, 0, 0, 0, 99, 0, 0, 0]))),
        3 => (select(&[1, 6, 8, 0x30][..]), mode()).prop_map(|(valid, mode)| {
            let mut fields = [0; 22];
            (fields[0], fields[17]) = (valid, mode);
            (Opcode::Setattr, words(&fields))
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_sequence_of_requests_reaches_outside_a_share(
        requests in vec((prop::bool::weighted(0.8), 1..7u64, request()), 80)
    ) {
        let mut machine = Machine::new();
        let before = machine.outside();
        for (tree, path) in [(SHARE, "folder-link"), (SHARE, "file-link"), (MACHINE, "outside/b")] {
            machine.lookup(tree, path).unwrap();
        }
        let mut granted = 0;
        for (in_share, node, (opcode, body)) in requests {
            granted += usize::from(machine.ask(in_share.into(), opcode as u32, node, &body).is_ok());
        }
        prop_assume!(granted > 2);
        prop_assert_eq!(machine.outside(), before);
        for path in walk(machine.top.path()) {
            let file = path.symlink_metadata()?;
            prop_assert!(!file.file_type().is_char_device() && !file.file_type().is_block_device());
            prop_assert!(file.is_dir() || file.mode() & 0o6000 == 0);
        }
    }

    #[test]
    fn garbage_does_no_harm(
        requests in vec((0..3u8, 0..52u32, 0..4u64, vec(prop_oneof![Just(0), any::<u8>()], 0..100)), 40)
    ) {
        let mut machine = Machine::new();
        let before = machine.outside();
        for (tree, opcode, node, body) in requests {
            let _ = machine.ask(tree, opcode, node, &body);
            machine.server.answer(&mut body.clone());
        }
        prop_assert_eq!(machine.outside(), before);
    }
}

#[test]
fn a_link_is_no_folder_and_the_machines_proc_is_empty() {
    let mut machine = Machine::new();
    assert_eq!(machine.lookup(SHARE, "folder-link/b"), Err(libc::ENOTDIR));
    assert_eq!(machine.lookup(SHARE, "a/../.."), Err(libc::EINVAL));
    assert_eq!(machine.lookup(MACHINE, "proc/b"), Ok(0));
    let link = machine.lookup(SHARE, "file-link").unwrap();
    assert_eq!(machine.ask(SHARE, Opcode::Open as u32, link, &words(&[0, 0])), Err(libc::EPERM));
}

#[test]
fn a_file_that_is_replaced_before_its_first_read_is_stale() {
    let mut machine = Machine::new();
    let (old, path) = (machine.lookup(MACHINE, "b").unwrap(), machine.top.path().join("b"));
    // The times of files are only as fine as the kernel's tick.
    std::thread::sleep(Duration::from_millis(20));
    fs::remove_file(&path).and_then(|()| fs::write(&path, "longer than it was")).unwrap();
    assert_eq!(machine.read(old), Err(libc::ESTALE));
}

#[test]
fn a_replaced_file_is_a_new_node_and_the_old_one_still_reads() {
    let mut machine = Machine::new();
    let old = machine.lookup(MACHINE, "b").unwrap();
    assert_eq!(machine.read(old).unwrap(), b"the user's");
    assert_eq!((machine.lookup(MACHINE, "c"), machine.server.changes()), (Ok(0), vec![]));

    let top = machine.top.path().to_owned();
    fs::write(top.join("c"), "rebuilt").unwrap();
    fs::remove_file(top.join("b")).and_then(|()| fs::copy(top.join("c"), top.join("b"))).unwrap();
    let mut changes = machine.server.changes();
    changes.retain(|change| *change != Change::Listing { folder: ROOT });
    let entry = |name: &str, file| Change::Entry { folder: ROOT, name: name.into(), file };
    assert_eq!(changes, [entry("c", None), entry("b", Some("b".into()))]);

    let new = machine.lookup(MACHINE, "b").unwrap();
    assert_eq!(machine.read(new).unwrap(), b"rebuilt");
    assert_eq!(machine.read(old).unwrap(), b"the user's");
    assert_eq!(machine.server.changes(), []);
}
