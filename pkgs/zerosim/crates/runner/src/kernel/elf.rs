//! Reads parts of an x86-64 ELF file, which may be too large to read whole.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::elf::{self, EM_X86_64, FileHeader64, SHT_SYMTAB, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, ReadRef, StringTable};

use super::table::Symbol;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub struct Elf {
    file: ReadCache<Box<dyn Source>>,
    sections: Vec<SectionHeader64<LE>>,
    section_names: u32,
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a file");
        Self::read(Box::new(File::open(path)?))
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        Self::read(Box::new(Cursor::new(bytes)))
    }

    fn read(source: Box<dyn Source>) -> Result<Self> {
        let file = ReadCache::new(source);
        let header = (FileHeader64::<LE>::parse(&file).ok())
            .filter(|header| header.e_machine(LE) == EM_X86_64)
            .context("it is not an x86-64 ELF file")?;
        let sections = header.section_headers(LE, &file)?.to_vec();
        let section_names = header.shstrndx(LE, &file)?;
        Ok(Self { file, sections, section_names })
    }

    pub fn section(&self, name: &str) -> Result<&[u8]> {
        Ok(self.placed_section(name)?.1)
    }

    /// Returns the address and the bytes of a section.
    pub fn placed_section(&self, name: &str) -> Result<(u64, &[u8])> {
        let names = self.strings(self.section_names)?;
        let section = (self.sections.iter())
            .find(|section| section.name(LE, names) == Ok(name.as_bytes()))
            .with_context(|| format!("it has no {name} section"))?;
        Ok((section.sh_addr(LE), section.data(LE, &self.file)?))
    }

    /// Lists the addresses of each section of code.
    pub fn code(&self) -> Vec<Range<u64>> {
        let code = self.sections.iter().filter(|section| is_code(section));
        code.map(|s| s.sh_addr(LE)..s.sh_addr(LE).saturating_add(s.sh_size(LE))).collect()
    }

    /// Lists the symbols that have a place in a section. Functions come before mere labels, such as
    /// the one that marks the start of their section.
    pub fn symbols(&self) -> Result<Vec<Symbol>> {
        let (symbols, names) = self.raw_symbols()?;
        let mut symbols: Vec<_> = symbols.iter().filter(|raw| !raw.is_undefined(LE)).collect();
        symbols.sort_by_key(|raw| (raw.st_type() != elf::STT_FUNC, raw.is_local()));
        let convert = |raw: &Sym64<LE>| {
            let section = self.sections.get(usize::from(raw.st_shndx(LE)))?;
            let kind = if is_code(section) { b't' } else { b'd' };
            let kind = if raw.is_local() { kind } else { kind.to_ascii_uppercase() };
            let name = raw.name(LE, names).ok().filter(|name| !name.starts_with(b"."))?;
            Symbol::new(raw.st_value(LE), kind, name)
        };
        Ok(symbols.into_iter().filter_map(convert).collect())
    }

    pub fn has_symbols(&self) -> bool {
        self.symbol_table().is_some()
    }

    pub fn symbol(&self, name: &str) -> Result<&Sym64<LE>> {
        let (symbols, names) = self.raw_symbols()?;
        (symbols.iter().find(|symbol| symbol.name(LE, names) == Ok(name.as_bytes())))
            .with_context(|| format!("it has no symbol {name}"))
    }

    pub fn value(&self, symbol: &Sym64<LE>) -> Option<&[u8]> {
        let section = self.sections.get(usize::from(symbol.st_shndx(LE)))?;
        let (start, size) = section.file_range(LE)?;
        let offset = symbol.st_value(LE).checked_sub(section.sh_addr(LE))?;
        let size = symbol.st_size(LE).min(size.checked_sub(offset)?);
        self.file.read_bytes_at(start.checked_add(offset)?, size).ok()
    }

    fn raw_symbols(&self) -> Result<(&[Sym64<LE>], StringTable<'_>)> {
        let table = self.symbol_table().context("it has no symbols")?;
        Ok((table.data_as_array(LE, &self.file)?, self.strings(table.sh_link(LE))?))
    }

    fn symbol_table(&self) -> Option<&SectionHeader64<LE>> {
        self.sections.iter().find(|section| section.sh_type(LE) == SHT_SYMTAB)
    }

    /// Loads a string table in one read, where the `object` crate would make one for each name.
    fn strings(&self, index: u32) -> Result<StringTable<'_>> {
        let section = self.sections.get(index as usize).context("it lacks a string table")?;
        let data = section.data(LE, &self.file)?;
        Ok(StringTable::new(data, 0, data.len() as u64))
    }
}

fn is_code(section: &SectionHeader64<LE>) -> bool {
    section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0
}
