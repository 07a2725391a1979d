//! Provides a kernel's symbols for gdb. It finds where a vmlinux was linked, or makes an ELF file
//! from a list of symbols.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use super::elf::Elf;
use super::table::{KERNEL_HALF, MAX_SIZE, Symbol, SymbolTable};

/// Returns the link-time address of `_text`. Fails unless this is the vmlinux of `release`.
pub fn text_address(vmlinux: &Path, release: &str) -> Result<u64> {
    let read = || {
        let elf = Elf::open(vmlinux)?;
        let banner = elf.value(elf.symbol("linux_banner")?).unwrap_or_default();
        let banner = String::from_utf8_lossy(banner);
        let found = (banner.strip_prefix("Linux version ").and_then(|rest| rest.split(' ').next()))
            .context("its linux_banner has no release")?;
        ensure!(found == release, "it is Linux {found}, and the target runs {release}");
        Ok(elf.symbol("_text")?.st_value.get(LE))
    };
    read().with_context(|| format!("cannot use {}", vmlinux.display()))
}

/// Writes a file for gdb's `symbol-file`, at the running addresses. `kallsyms` is not trusted.
pub fn write_from_kallsyms(kallsyms: &[u8], out: &Path) -> Result<()> {
    let text = String::from_utf8_lossy(kallsyms);
    let symbols: Vec<_> = text.lines().filter_map(parse).collect();
    ensure!(
        symbols.is_empty() || symbols.iter().any(|symbol| symbol.address != 0),
        "the target's /proc/kallsyms hides its addresses; see kernel.kptr_restrict"
    );
    ensure!(
        symbols.iter().any(|symbol| symbol.address >= KERNEL_HALF),
        "the target's /proc/kallsyms has no symbols; see CONFIG_KALLSYMS"
    );
    write(&SymbolTable::new(symbols), out)
}

/// Writes a file for gdb's `symbol-file`, at the addresses of `table`.
pub fn write(table: &SymbolTable, out: &Path) -> Result<()> {
    let is_padding = |symbol: &Symbol| symbol.name.starts_with("__pfx_");
    let symbols: Vec<_> = table.all().iter().filter(|symbol| !is_padding(symbol)).collect();
    fs::write(out, encode(&symbols)?).with_context(|| format!("cannot write {}", out.display()))
}

/// Parses a line of kallsyms, which is `ADDRESS KIND NAME` and then perhaps `[MODULE]`.
fn parse(line: &str) -> Option<Symbol> {
    let mut words = line.split_ascii_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok()?;
    let &[kind] = words.next()?.as_bytes() else { return None };
    Symbol::new(address, kind, words.next()?.as_bytes())
}

/// Adjacent symbols of one kind. gdb tells code from data by the section that a symbol is in.
struct Region {
    start: u64,
    end: u64,
    is_code: bool,
}

struct Strings(Vec<u8>);

impl Strings {
    fn add(&mut self, name: &str) -> Result<U32<LE>> {
        let offset = self.0.len().try_into().context("the symbols' names take over 4 GiB")?;
        self.0.extend(name.bytes().chain([0]));
        Ok(U32::new(LE, offset))
    }
}

/// Builds an ELF file that holds `symbols`, which must be sorted by address.
fn encode(symbols: &[&Symbol]) -> Result<Vec<u8>> {
    let mut names = Strings(vec![0]);
    let mut regions: Vec<Region> = Vec::new();
    let mut table = vec![Sym64::default()];
    let mut places = symbols.chunk_by(|a, b| a.address == b.address).peekable();
    while let Some(aliases) = places.next() {
        let start = aliases[0].address;
        let next = places.peek().map_or(u64::MAX, |next| next[0].address);
        let end = next.min(start.saturating_add(MAX_SIZE));
        let is_code = aliases.iter().any(|symbol| symbol.is_code);
        match regions.last_mut() {
            Some(last) if last.end == start && last.is_code == is_code => last.end = end,
            _ => regions.push(Region { start, end, is_code }),
        }
        ensure!(
            regions.len() + 3 < elf::SHN_LORESERVE.into(),
            "the target's symbols are scattered over more regions than an ELF file has sections"
        );
        for symbol in aliases {
            let binding = if symbol.is_global { elf::STB_GLOBAL } else { elf::STB_LOCAL };
            table.push(Sym64 {
                st_name: names.add(&symbol.name)?,
                st_info: (binding << 4) | if is_code { elf::STT_FUNC } else { elf::STT_OBJECT },
                st_other: elf::STV_DEFAULT,
                st_shndx: U16::new(LE, regions.len() as u16),
                st_value: U64::new(LE, start),
                st_size: U64::new(LE, end - start),
            });
        }
    }
    // ELF wants the local symbols first.
    table.sort_by_key(Sym64::st_bind);
    let locals = table.partition_point(|symbol| symbol.st_bind() == elf::STB_LOCAL);

    // As in a file of debug information, the sections have addresses and no bytes.
    let mut sections = vec![section(U32::default(), elf::SHT_NULL, 0, 0)];
    for Region { start, end, is_code } in regions {
        let (name, flag) =
            if is_code { (".text", elf::SHF_EXECINSTR) } else { (".data", elf::SHF_WRITE) };
        sections.push(SectionHeader64 {
            sh_flags: U64::new(LE, (elf::SHF_ALLOC | flag).into()),
            sh_addr: U64::new(LE, start),
            ..section(names.add(name)?, elf::SHT_NOBITS, 0, end - start)
        });
    }
    let table = bytes_of_slice(&table);
    let table_at = size_of::<FileHeader64<LE>>() as u64;
    sections.push(SectionHeader64 {
        sh_link: U32::new(LE, sections.len() as u32 + 1),
        sh_info: U32::new(LE, locals as u32),
        sh_entsize: U64::new(LE, size_of::<Sym64<LE>>() as u64),
        ..section(names.add(".symtab")?, elf::SHT_SYMTAB, table_at, table.len() as u64)
    });
    let name = names.add(".strtab")?;
    names.0.resize(names.0.len().next_multiple_of(8), 0);
    let (names_at, names_size) = (table_at + table.len() as u64, names.0.len() as u64);
    sections.push(section(name, elf::SHT_STRTAB, names_at, names_size));

    let header = header(names_at + names_size, sections.len() as u16);
    Ok([bytes_of(&header), table, &names.0, bytes_of_slice(&sections)].concat())
}

pub(super) fn section(name: U32<LE>, kind: u32, offset: u64, size: u64) -> SectionHeader64<LE> {
    SectionHeader64 {
        sh_name: name,
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, offset),
        sh_size: U64::new(LE, size),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::default(),
        sh_entsize: U64::default(),
    }
}

/// Builds the header of an ELF file whose last section holds the names of all sections.
pub(super) fn header(sections_at: u64, sections: u16) -> FileHeader64<LE> {
    FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_EXEC),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::default(),
        e_shoff: U64::new(LE, sections_at),
        e_flags: U32::default(),
        e_ehsize: U16::new(LE, size_of::<FileHeader64<LE>>() as u16),
        e_phentsize: U16::default(),
        e_phnum: U16::default(),
        e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
        e_shnum: U16::new(LE, sections),
        e_shstrndx: U16::new(LE, sections - 1),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernel::samples::{RELEASE, TEXT, folder, put, vmlinux};

    fn convert(kallsyms: impl AsRef<[u8]>) -> Result<Elf> {
        let (_keep, root) = folder();
        write_from_kallsyms(kallsyms.as_ref(), &root.join("symbols"))?;
        Ok(Elf::open(&root.join("symbols")).unwrap())
    }

    #[test]
    fn a_vmlinux_has_to_be_of_the_release() {
        let (_keep, root) = folder();
        let path = put(&root, "vmlinux", vmlinux("6.12.10"));
        assert_eq!(text_address(&path, "6.12.10").unwrap(), TEXT);
        let error = text_address(&path, "6.12.1").unwrap_err();
        assert!(format!("{error:#}").contains("it is Linux 6.12.10"));
        let whole = vmlinux(RELEASE);
        for length in 0..whole.len() {
            assert!(text_address(&put(&root, "vmlinux", &whole[..length]), RELEASE).is_err());
        }
    }

    #[test]
    fn symbols_reach_to_the_next() {
        let elf = convert(
            "0000000000001000 A cpu_number\nffffffffc0000000 t mount\t[ext4]\n\
             ffffffff81000000 T _text\nffffffff81000000 t alias\nffffffff81000030 T __pfx_last\n\
             ffffffff81000040 T last\nnonsense\nffffffff81000100 D jiffies\nffffffff81000108 b end",
        )
        .unwrap();
        for (name, address, size, kind) in [
            ("_text", TEXT, 0x40, elf::STT_FUNC),
            ("alias", TEXT, 0x40, elf::STT_FUNC),
            ("last", TEXT + 0x40, 0xc0, elf::STT_FUNC),
            ("jiffies", TEXT + 0x100, 8, elf::STT_OBJECT),
            ("mount", 0xffff_ffff_c000_0000, MAX_SIZE, elf::STT_FUNC),
        ] {
            let symbol = elf.symbol(name).unwrap();
            let found = (symbol.st_value.get(LE), symbol.st_size.get(LE), symbol.st_type());
            assert_eq!(found, (address, size, kind), "{name}");
        }
        assert!(elf.symbol("cpu_number").is_err() && elf.symbol("__pfx_last").is_err());
    }

    #[test]
    fn useless_text_is_refused() {
        let line = |index: u64| format!("{:x} t f\n", KERNEL_HALF + index * 2 * MAX_SIZE);
        for (kallsyms, message) in [
            ("", "no symbols"),
            ("1000 A cpu_number\n", "no symbols"),
            ("0000000000000000 T _text\n", "hides its addresses"),
            (&(0..1 << 16).map(line).collect::<String>(), "scattered"),
        ] {
            assert!(convert(kallsyms).err().unwrap().to_string().contains(message));
        }
    }

    proptest! {
        #[test]
        fn no_text_panics(
            lines in "((f{15}[0-9a-f]|[0-9a-f]{1,17}) [tTdDA?é] [a-z\\x00é]{0,3}\n){0,8}",
            rest: Vec<u8>,
        ) {
            let _ = convert([lines.as_bytes(), &rest].concat());
        }
    }
}
