//! The kernel as it was linked: a vmlinux, or the stripped copy of one that a bzImage holds.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use memchr::memmem;

use super::elf::Elf;
use super::image::Image;
use super::kallsyms;
use super::table::SymbolTable;

const BANNER: &[u8] = b"Linux version ";
const MAX_BANNER: usize = 512;
/// The most banners that are listed. A kernel has one or two.
const MAX_BANNERS: usize = 4;

/// All its addresses are those of link time, before KASLR has moved them.
pub struct Executable {
    elf: Elf,
    /// The address of `_text`.
    pub text: u64,
}

impl Executable {
    pub fn of_vmlinux(path: &Path) -> Result<Self> {
        Elf::open(path)
            .and_then(Self::new)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn of_image(path: &Path) -> Result<Self> {
        let read = || Self::new(Elf::parse(Image::open(path)?.unpack()?)?);
        read().with_context(|| format!("cannot unpack {}", path.display()))
    }

    pub(super) fn new(elf: Elf) -> Result<Self> {
        Ok(Self { text: elf.placed_section(".text")?.0, elf })
    }

    /// Returns the address and the bytes of a section.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        self.elf.placed_section(name).ok()
    }

    pub fn code(&self) -> Vec<Range<u64>> {
        self.elf.code()
    }

    /// Reads the file's own symbols, or else its kallsyms tables.
    pub fn symbols(&self) -> Result<SymbolTable> {
        let from_tables = || kallsyms::read(self.section(".rodata")?.1, self.text);
        let symbols = self.elf.symbols().ok().or_else(from_tables);
        symbols.map(SymbolTable::new).context("the kernel has no symbols; see CONFIG_KALLSYMS")
    }

    /// Lists the strings that start the kernel's log, with their addresses. They tell one build
    /// from another, and nothing changes them while it runs.
    pub fn banners(&self) -> Vec<(u64, &[u8])> {
        let (address, rodata) = self.section(".rodata").unwrap_or_default();
        let banners = memmem::find_iter(rodata, BANNER).filter_map(|at| {
            let length = rodata[at..].iter().take(MAX_BANNER).position(|&byte| byte == 0)?;
            Some((address.wrapping_add(at as u64), &rodata[at..][..length]))
        });
        banners.take(MAX_BANNERS).collect()
    }
}
