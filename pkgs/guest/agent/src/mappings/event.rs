//! Reads what processes map, from perf's records and from `/proc`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use zerosim_shared::mappings::{Change, Mapping};

const RECORD_COMM: u32 = 3;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_MMAP2: u32 = 10;
const MISC_COMM_EXEC: u32 = 1 << 13;

#[derive(Debug, PartialEq)]
pub struct Event {
    /// A mapping has no file here, since `file` has yet to be given its number.
    pub change: Change,
    pub file: Option<MappedFile>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: OsString,
    /// The inode's number and generation, which tell a rebuilt program from the one before.
    pub inode: [u64; 2],
}

impl Event {
    fn plain(change: Change) -> Self {
        Self { change, file: None }
    }

    fn map(pid: u32, [start, end, offset]: [u64; 3], inode: [u64; 2], path: &[u8]) -> Self {
        let file =
            (inode[0] != 0).then(|| MappedFile { path: OsString::from_vec(path.into()), inode });
        Self {
            change: Change::Map { pid, mapping: Mapping { start, end, offset, file: None } },
            file,
        }
    }
}

/// Parses a ring's records. Each event comes with its time.
pub fn of_records(mut bytes: &[u8]) -> impl Iterator<Item = (u64, Event)> {
    let records = std::iter::from_fn(move || {
        let size = u16::from_le_bytes(*bytes.get(6..)?.first_chunk()?);
        let (record, rest) = bytes.split_at_checked(usize::from(size).max(8))?;
        bytes = rest;
        Some(record)
    });
    records
        .filter_map(|record| Some((u64::from_le_bytes(*record.last_chunk()?), of_record(record)?)))
}

fn of_record(record: &[u8]) -> Option<Event> {
    let short = |at: usize| Some(u32::from_le_bytes(*record.get(at..)?.first_chunk()?));
    let long = |at: usize| Some(u64::from_le_bytes(*record.get(at..)?.first_chunk()?));
    let text = |at: usize| record.get(at..)?.split(|&byte| byte == 0).next();
    let pid = short(8)?;
    Some(match short(0)? {
        RECORD_COMM if short(4)? & MISC_COMM_EXEC != 0 => {
            Event::plain(Change::Exec { pid, name: String::from_utf8_lossy(text(16)?).into() })
        }
        // These two come for threads too.
        RECORD_FORK if short(16)? == pid => {
            Event::plain(Change::Fork { parent: short(12)?, child: pid })
        }
        RECORD_EXIT if short(16)? == pid => Event::plain(Change::Exit { pid }),
        RECORD_MMAP2 => {
            let place = [long(16)?, long(16)?.checked_add(long(24)?)?, long(32)?];
            Event::map(pid, place, [long(48)?, long(56)?], text(72)?)
        }
        _ => return None,
    })
}

/// The events that would have led to the processes that there are now.
pub fn of_running_processes() -> Vec<Event> {
    let of_process = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let maps = fs::read(entry.path().join("maps")).ok().filter(|maps| !maps.is_empty())?;
        let name =
            String::from_utf8_lossy(&fs::read(entry.path().join("comm")).ok()?).trim().into();
        let mappings = maps.split(|&byte| byte == b'\n').filter_map(|line| of_line(pid, line));
        Some(
            [Event::plain(Change::Exec { pid, name })]
                .into_iter()
                .chain(mappings)
                .collect::<Vec<_>>(),
        )
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(of_process).flatten().collect()
}

fn of_line(pid: u32, line: &[u8]) -> Option<Event> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let (range, rights, offset, _device, inode) =
        (field()?, field()?, field()?, field()?, field()?);
    let (start, end) = range.split_once('-').filter(|_| rights.contains('x'))?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (place, path) = ([hex(start)?, hex(end)?, hex(offset)?], fields.next().unwrap_or_default());
    Some(Event::map(pid, place, [inode.parse().ok()?, 0], path.trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_is_taken_from_a_list_of_mappings() {
        let code = of_line(5, b"1000-3000 r-xp 00002000 00:1f 77     /a b/c");
        assert_eq!(code, Some(Event::map(5, [0x1000, 0x3000, 0x2000], [77, 0], b"/a b/c")));
        assert_eq!(of_line(5, b"1000-3000 rw-p 00002000 00:1f 77     /a"), None);
        assert_eq!(of_line(5, b"1000-3000 rwxp 00000000 00:00 0 ").unwrap().file, None);
    }
}
