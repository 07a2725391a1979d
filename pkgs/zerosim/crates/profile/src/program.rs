//! An executable or a library on the user's machine: its symbols, its code and its unwind tables.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind,
};
use zerosim_sys::files;

use crate::frame;
use crate::tables::Tables;

const MAX_SYMBOL: usize = 1024;
const MAX_FUNCTIONS: usize = 1 << 20;

type Elf<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<&'a File>>;

/// All its addresses are those of link time.
pub struct Program {
    /// It is read and not mapped, since the user may cut it short at any time.
    file: File,
    /// The place of each segment in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// They are in order of address.
    functions: Vec<(Range<u64>, String)>,
    pub tables: Option<Tables>,
}

impl Program {
    /// Returns `None` unless the file is in ELF, and starts with `head` as the target's does.
    pub fn open(path: &Path, head: &[u8]) -> Option<Self> {
        let (file, mut ours) = (files::open_plain(path).ok()?, vec![0; head.len()]);
        file.read_exact_at(&mut ours, 0).ok().filter(|()| !head.is_empty() && ours == head)?;
        let bytes = ReadCache::new(&file);
        let elf = Elf::parse(&bytes).ok()?;
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let segments = segments.collect();
        let mut functions = functions(&elf);
        functions.extend(debug_functions(&elf).unwrap_or_default());
        // Of a function's aliases, such as `read` and `__libc_read`, the plainest names it.
        functions.sort_by_key(|(range, name)| (range.start, name.starts_with('_'), name.len()));
        functions.dedup_by_key(|(range, _)| range.start);
        let section = |name| {
            let section = elf.section_by_name(name)?;
            Some((section.address(), section.data().ok()?.to_vec()))
        };
        let tables =
            section(".eh_frame").map(|frames| Tables::new(frames, section(".eh_frame_hdr")));
        Some(Self { file, segments, functions, tables })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (place, address) = self.segments.iter().find(|(place, _)| place.contains(&offset))?;
        address.checked_add(offset - place.start)
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        self.file.read_exact_at(buffer, offset).ok()
    }

    pub fn function(&self, address: u64) -> Option<String> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        let (range, symbol) = self.functions[..after].last()?;
        range.contains(&address).then(|| frame::of_symbol(symbol))
    }
}

fn functions(elf: &Elf) -> Vec<(Range<u64>, String)> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let code = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    code.filter_map(|symbol| {
        let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
        Some((range, symbol.name().ok()?.chars().take(MAX_SYMBOL).collect()))
    })
    .take(MAX_FUNCTIONS)
    .collect()
}

/// The symbols that a distribution has moved to a package of their own, if that is installed.
fn debug_functions(elf: &Elf) -> Option<Vec<(Range<u64>, String)>> {
    let (first, rest) = elf.build_id().ok()??.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug");
    let file = File::open(path).ok()?;
    Some(functions(&Elf::parse(&ReadCache::new(&file)).ok()?))
}
