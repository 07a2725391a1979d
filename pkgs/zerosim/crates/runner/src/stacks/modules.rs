//! Reads the kernel's list of loaded modules, and their symbols and ORC tables, from its memory.
//!
//! The layout of `struct module` changes with the release and the configuration, so it is taken
//! from the kernel's BTF and never assumed.

use std::ops::Range;

use object::elf::{STT_FUNC, STT_NOTYPE, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian as LE, pod};

use super::btf::{Btf, Type};
use super::memory::Memory;
use super::orc::{self, Format};
use super::unit::Unit;
use crate::kernel::table::{MAX_NAME, Symbol, SymbolTable};

const MAX_MODULES: usize = 1024;
const MAX_MODULE_NAME: usize = 64;
/// The most symbols and ORC entries that are read, for all modules together.
const MAX_ENTRIES: usize = 1 << 19;
/// The entries of a module's `mem` that hold code, `MOD_TEXT` and `MOD_INIT_TEXT`, and how many
/// entries it has.
const TEXT_PARTS: [u64; 2] = [0, 4];
const PARTS: u64 = 7;

/// The offsets of the members that are read.
#[derive(Clone)]
pub struct Layout {
    list: u64,
    name: u64,
    /// The start and the size of each part that has code.
    texts: [[u64; 2]; 2],
    kallsyms: u64,
    /// In `struct mod_kallsyms`: the number of symbols, the symbols and their names.
    symbols: [u64; 3],
    /// The number of ORC entries, their addresses and their rules.
    orc: Option<[u64; 3]>,
}

impl Layout {
    pub fn of(btf: &Btf) -> Option<Self> {
        let module = btf.structure("module")?;
        let offset = |name| Some(btf.member(module, name)?.0);
        let since_6_4 = || {
            let (start, array) = btf.member(module, "mem")?;
            let (part, size, _) = btf.elements(array).filter(|&(.., count)| count == PARTS)?;
            let text = |index| offsets(btf, (start + index * size, part), ["base", "size"]);
            Some([text(TEXT_PARTS[0])?, text(TEXT_PARTS[1])?])
        };
        let before_6_4 = || {
            let text = |name| offsets(btf, btf.member(module, name)?, ["base", "text_size"]);
            Some([text("core_layout")?, text("init_layout")?])
        };
        let kallsyms = (0, btf.structure("mod_kallsyms")?);
        let arch = btf.member(module, "arch");
        Some(Self {
            list: offset("list")?,
            name: offset("name")?,
            texts: since_6_4().or_else(before_6_4)?,
            kallsyms: offset("kallsyms")?,
            symbols: offsets(btf, kallsyms, ["num_symtab", "symtab", "strtab"])?,
            orc: arch.and_then(|at| offsets(btf, at, ["num_orcs", "orc_unwind_ip", "orc_unwind"])),
        })
    }
}

/// Returns the offsets of members of a structure that is itself at the offset `start`.
fn offsets<const N: usize>(
    btf: &Btf,
    (start, structure): (u64, Type),
    names: [&str; N],
) -> Option<[u64; N]> {
    let offsets = names.into_iter().map(|name| Some(start + btf.member(structure, name)?.0));
    offsets.collect::<Option<Vec<_>>>()?.try_into().ok()
}

struct Module {
    /// The address of its `struct module`.
    address: u64,
    unit: Unit,
    has_tables: bool,
}

pub struct Modules {
    layout: Layout,
    format: Option<Format>,
    all: Vec<Module>,
    entries_left: usize,
}

impl Modules {
    /// Follows the list whose head is at `head`, as far as it makes sense.
    pub fn list(
        memory: &mut dyn Memory,
        head: u64,
        layout: Layout,
        format: Option<Format>,
    ) -> Self {
        let (mut all, mut link) = (Vec::new(), head);
        while let Some(next) = memory.u64(link).filter(|&next| next != head) {
            let address = next.wrapping_sub(layout.list);
            match outline(memory, address, &layout).filter(|_| all.len() < MAX_MODULES) {
                Some(unit) => all.push(Module { address, unit, has_tables: false }),
                None => break,
            }
            link = next;
        }
        Self { layout, format, all, entries_left: MAX_ENTRIES }
    }

    /// Returns the module whose code holds `address`. Its tables are read the first time.
    pub fn holder(&mut self, memory: &mut dyn Memory, address: u64) -> Option<&Unit> {
        let index = self.all.iter().position(|module| module.unit.holds(address))?;
        if !self.all[index].has_tables && memory.is_whole() {
            let at = self.all[index].address;
            let (symbols, orc) = (self.symbols(memory, at), self.orc(memory, at));
            let module = &mut self.all[index];
            module.unit.symbols = symbols.unwrap_or_default();
            module.unit.orc = orc.unwrap_or_default();
            module.has_tables = true;
        }
        Some(&self.all[index].unit)
    }

    fn symbols(&mut self, memory: &mut dyn Memory, module: u64) -> Option<SymbolTable> {
        let kallsyms = memory.u64(module.wrapping_add(self.layout.kallsyms))?;
        let (count, table, names) = self.tables(memory, kallsyms, self.layout.symbols)?;
        let table = memory.bytes(table, count * size_of::<Sym64<LE>>())?;
        let table: &[Sym64<LE>] = pod::slice_from_all_bytes(&table).ok()?;
        let code = table.iter().filter(|raw| [STT_FUNC, STT_NOTYPE].contains(&raw.st_type()));
        let symbols = code.filter(|raw| !raw.is_undefined(LE)).filter_map(|raw| {
            let name = memory.string(names.wrapping_add(raw.st_name(LE).into()), MAX_NAME)?;
            Symbol::new(raw.st_value(LE), b't', &name).filter(|_| !name.starts_with(b"."))
        });
        Some(SymbolTable::new(symbols.collect()))
    }

    fn orc(&mut self, memory: &mut dyn Memory, module: u64) -> Option<orc::Table> {
        let (count, addresses_at, rules_at) = self.tables(memory, module, self.layout.orc?)?;
        let addresses = memory.bytes(addresses_at, count * orc::ADDRESS_SIZE)?;
        let rules = memory.bytes(rules_at, count * orc::RULE_SIZE)?;
        Some(orc::Table::new(addresses_at, &addresses, &rules, self.format?))
    }

    /// Reads a count and two pointers from a structure, if as many entries may still be read.
    fn tables(
        &mut self,
        memory: &mut dyn Memory,
        structure: u64,
        offsets: [u64; 3],
    ) -> Option<(usize, u64, u64)> {
        let [count, first, second] = offsets.map(|offset| structure.wrapping_add(offset));
        let count = memory.u32(count)? as usize;
        self.entries_left = self.entries_left.checked_sub(count)?;
        Some((count, memory.u64(first)?, memory.u64(second)?))
    }
}

/// Reads a module's name, and where its code is.
fn outline(memory: &mut dyn Memory, module: u64, layout: &Layout) -> Option<Unit> {
    let name = memory.string(module.wrapping_add(layout.name), MAX_MODULE_NAME)?;
    let plain = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '?' };
    let range = |offsets: &[u64; 2]| -> Option<Range<u64>> {
        let [start, size] = offsets.map(|offset| module.wrapping_add(offset));
        let start = memory.u64(start)?;
        Some(start..start.saturating_add(memory.u32(size)?.into()))
    };
    let ranges = layout.texts.iter().map(range).collect::<Option<_>>()?;
    Some(Unit { module: Some(name.iter().map(plain).collect()), ranges, ..Unit::default() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernel::samples::seeded;
    use crate::stacks::samples::{Pages, STACK as HEAD, word_near};

    const MODULE: u64 = HEAD + 8;
    const CODE: u64 = 0xffff_ffff_c000_0000;
    const LAYOUT: Layout = Layout {
        list: 0,
        name: 8,
        texts: [[16, 24], [16, 24]],
        kallsyms: 32,
        symbols: [0, 8, 16],
        orc: Some([40, 48, 56]),
    };

    /// Builds a list of one module with one symbol. The list goes on at `next`.
    fn words(next: u64) -> Vec<u64> {
        let text = |text: &[u8; 8]| u64::from_le_bytes(*text);
        let module = [next, text(b"a\x1bb\0\0\0\0\0"), CODE, 0x100, MODULE + 40];
        let kallsyms = [1, MODULE + 64, MODULE + 88];
        let symbol = [(1 << 48) | (u64::from(STT_FUNC) << 32), CODE + 0x10, 0];
        [&[MODULE][..], &module, &kallsyms, &symbol, &[text(b"mount\0\0\0")]].concat()
    }

    fn name(words: &[u64], address: u64) -> Option<String> {
        let memory = &mut Pages::with(HEAD, words);
        let mut modules = Modules::list(memory, HEAD, LAYOUT, Some(Format::Since6_4));
        Some(modules.holder(memory, address)?.name(address, address).to_string())
    }

    #[test]
    fn a_modules_code_is_named_even_if_the_list_has_no_end() {
        for words in [words(HEAD), words(MODULE), words(0)] {
            assert_eq!(name(&words, CODE + 0x14).unwrap(), "mount+0x4/0xf0 [a?b]");
            assert_eq!(name(&words, CODE).unwrap(), "0xffffffffc0000000 [a?b]");
            assert_eq!(name(&words, CODE + 0x100), None);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_corrupt_list_gives_plain_text(
            damage in prop::collection::vec((0..13_usize, word_near(HEAD)), 1..4),
        ) {
            let mut words = words(HEAD);
            for (at, word) in damage {
                words[at] = word;
            }
            prop_assert!(!name(&words, CODE + 0x14).unwrap_or_default().contains(char::is_control));
        }
    }
}
