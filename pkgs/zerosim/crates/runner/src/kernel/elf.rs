//! Reads parts of an x86-64 ELF file, which may be too large to read whole.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_X86_64, FileHeader64, SHT_SYMTAB, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, ReadRef, StringTable};

pub struct Elf {
    file: ReadCache<File>,
    sections: Vec<SectionHeader64<LE>>,
    section_names: u32,
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let file = ReadCache::new(File::open(path)?);
        let header = (FileHeader64::<LE>::parse(&file).ok())
            .filter(|header| header.e_machine(LE) == EM_X86_64)
            .context("it is not an x86-64 ELF file")?;
        let sections = header.section_headers(LE, &file)?.to_vec();
        let section_names = header.shstrndx(LE, &file)?;
        Ok(Self { file, sections, section_names })
    }

    pub fn section(&self, name: &str) -> Result<&[u8]> {
        let names = self.strings(self.section_names)?;
        let section = (self.sections.iter())
            .find(|section| section.name(LE, names) == Ok(name.as_bytes()))
            .with_context(|| format!("it has no {name} section"))?;
        Ok(section.data(LE, &self.file)?)
    }

    pub fn has_symbols(&self) -> bool {
        self.symbol_table().is_some()
    }

    pub fn symbol(&self, name: &str) -> Result<&Sym64<LE>> {
        let table = self.symbol_table().context("it has no symbols")?;
        let names = self.strings(table.sh_link(LE))?;
        let symbols: &[Sym64<LE>] = table.data_as_array(LE, &self.file)?;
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
