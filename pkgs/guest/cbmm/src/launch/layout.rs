//! Where a process's sections are, and which mapping a call has made.

use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::user_regs_struct as Registers;
use zerosim_cbmm::profile::Section;
use zerosim_shared::size::PAGE;

use super::thread::Thread;
use crate::mapping::Mapping;

const MAX_ERRNO: u64 = 4095;
const DEV_ZERO: u64 = libc::makedev(1, 5);

pub struct Layout {
    code: Range<u64>,
    data: Range<u64>,
    heap: Range<u64>,
    mmap_top: u64,
}

/// A line of `/proc/PID/maps`.
struct Area {
    mapping: Mapping,
    name: String,
}

impl Layout {
    pub fn read(thread: Thread) -> io::Result<Self> {
        let stat = thread.proc_file("stat")?;
        let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split(' ').collect();
        // `n` is the field's number in proc(5).
        let field = |n: usize| fields.get(n - 2).and_then(|text| text.parse().ok()).unwrap_or(0);
        let (stack, heap) = (field(28), whole_pages(field(47)));
        let areas = areas(thread)?;
        let ends = |wanted: &dyn Fn(&Area) -> bool| {
            areas.iter().filter(|area| wanted(area)).map(|area| area.mapping.range.end).max()
        };
        Ok(Self {
            code: field(26) / PAGE * PAGE..field(27),
            data: field(45) / PAGE * PAGE..field(46),
            heap: heap..ends(&|area| area.name == "[heap]").unwrap_or(heap),
            mmap_top: ends(&|area| area.mapping.range.end < stack).unwrap_or(0),
        })
    }

    /// Returns the program's code and data, as `execve()` has mapped them. The mapping of its
    /// zeroed variables follows its data, and counts as data.
    pub fn at_start(&self, thread: Thread) -> io::Result<Vec<Mapping>> {
        let in_section = |Area { mapping, name }| {
            let Range { start, end } = mapping.range;
            let meets = |section: &Range<u64>| start < section.end && section.start < end;
            let follows_data = name.is_empty() && start == whole_pages(self.data.end);
            if meets(&self.data) || follows_data {
                return Some(Mapping {
                    section: Section::Data,
                    origin: self.data.start,
                    ..mapping
                });
            }
            let origin = self.code.start;
            meets(&self.code).then_some(Mapping { section: Section::Code, origin, ..mapping })
        };
        Ok(areas(thread)?.into_iter().filter_map(in_section).collect())
    }

    pub fn after(
        &mut self,
        thread: Thread,
        call: &Registers,
        result: u64,
    ) -> io::Result<Option<Mapping>> {
        let made = |bytes| {
            Mapping::anonymous(Section::Mmap, result..result + whole_pages(bytes), self.mmap_top)
        };
        Ok(match call.orig_rax as i64 {
            _ if result >= MAX_ERRNO.wrapping_neg() => None,
            libc::SYS_mmap => {
                let (prot, flags, fd) = (call.rdx as i32, call.r10 as i32, call.r8 as i32);
                let is_anonymous = maps_no_file(thread, call);
                Some(Mapping { prot, flags, fd, off: call.r9, is_anonymous, ..made(call.rsi) })
            }
            libc::SYS_mremap => {
                let mut all = areas(thread)?.into_iter().map(|area| area.mapping);
                let found = all.find(|mapping| mapping.range.contains(&result));
                found.map(|Mapping { prot, flags, is_anonymous, .. }| Mapping {
                    prot,
                    flags,
                    is_anonymous,
                    ..made(call.rdx)
                })
            }
            _ => {
                let new = self.heap.end..whole_pages(result);
                self.heap.end = new.end;
                (!new.is_empty()).then(|| Mapping::anonymous(Section::Heap, new, self.heap.start))
            }
        })
    }
}

/// Whether a call of `mmap()` is for anonymous memory or for `/dev/zero`.
pub fn maps_no_file(thread: Thread, call: &Registers) -> bool {
    let is_zero = |file: Metadata| file.file_type().is_char_device() && file.rdev() == DEV_ZERO;
    call.r10 & libc::MAP_ANONYMOUS as u64 != 0
        || fs::metadata(format!("/proc/{}/fd/{}", thread.0, call.r8 as i32)).is_ok_and(is_zero)
}

fn whole_pages(bytes: u64) -> u64 {
    bytes.next_multiple_of(PAGE)
}

fn areas(thread: Thread) -> io::Result<Vec<Area>> {
    Ok(thread.proc_file("maps")?.lines().filter_map(area).collect())
}

fn area(line: &str) -> Option<Area> {
    let [range, rights, off, _, inode, ref name @ ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let bit = |letter, bit| if rights.contains(letter) { bit } else { 0 };
    let (start, end) = range.split_once('-')?;
    let anonymous = if inode == "0" { libc::MAP_ANONYMOUS } else { 0 };
    let mapping = Mapping {
        prot: bit('r', libc::PROT_READ) | bit('w', libc::PROT_WRITE) | bit('x', libc::PROT_EXEC),
        flags: bit('s', libc::MAP_SHARED) | bit('p', libc::MAP_PRIVATE) | anonymous,
        off: hex(off)?,
        is_anonymous: anonymous != 0 || name.first() == Some(&"/dev/zero"),
        ..Mapping::anonymous(Section::Mmap, hex(start)?..hex(end)?, 0)
    };
    Some(Area { mapping, name: name.join(" ") })
}
