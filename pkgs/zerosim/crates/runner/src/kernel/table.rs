//! A table of symbols, which names addresses as the kernel's own traces do.

/// The lowest kernel address. Symbols with lower values are offsets, such as those of per-CPU
/// variables.
pub const KERNEL_HALF: u64 = 1 << 63;
/// The largest size that a symbol is given. A symbol reaches to the next, but the last of a region
/// must not claim all the gap after it.
pub const MAX_SIZE: u64 = 1 << 20;
/// The longest name of a symbol, which is Linux's `KSYM_NAME_LEN`.
pub const MAX_NAME: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Symbol {
    pub address: u64,
    /// This has only printable ASCII, so it is safe to show.
    pub name: String,
    pub is_code: bool,
    pub is_global: bool,
}

impl Symbol {
    /// Makes a symbol of the kind that `nm` shows by the letter `kind`, if its name is plain.
    pub fn new(address: u64, kind: u8, name: &[u8]) -> Option<Self> {
        let is_plain =
            (1..=MAX_NAME).contains(&name.len()) && name.iter().all(u8::is_ascii_graphic);
        is_plain.then(|| Self {
            address,
            name: String::from_utf8_lossy(name).into(),
            is_code: b"tTwW".contains(&kind),
            is_global: kind.is_ascii_uppercase(),
        })
    }
}

#[derive(Default)]
pub struct SymbolTable(Vec<Symbol>);

impl SymbolTable {
    /// Of several symbols with one address, the first in `symbols` is the one that names it.
    pub fn new(mut symbols: Vec<Symbol>) -> Self {
        symbols.retain(|symbol| symbol.address >= KERNEL_HALF);
        symbols.sort_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    /// Lists the symbols in order of address.
    pub fn all(&self) -> &[Symbol] {
        &self.0
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|symbol| symbol.name == name).map(|symbol| symbol.address)
    }

    /// Returns the symbol that holds `address`, and its size. It reaches no further than `end`.
    pub fn holder(&self, address: u64, end: u64) -> Option<(&Symbol, u64)> {
        let after = self.0.partition_point(|symbol| symbol.address <= address);
        let start = self.0[..after].last()?.address;
        let first = self.0.partition_point(|symbol| symbol.address < start);
        let next = self.0.get(after).map_or(end, |next| next.address.min(end));
        let size = next.saturating_sub(start).min(MAX_SIZE);
        (address - start < size).then(|| (&self.0[first], size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::samples::TEXT;

    #[test]
    fn an_address_is_named_by_the_first_symbol_before_it() {
        let symbols = [(0x40, "last"), (0, "first"), (0, "alias")]
            .map(|(offset, name)| Symbol::new(TEXT + offset, b'T', name.as_bytes()).unwrap());
        let table = SymbolTable::new(symbols.into());
        let holder = |address| {
            table.holder(address, TEXT + 0x50).map(|(symbol, size)| (&*symbol.name, size))
        };
        assert_eq!(holder(TEXT - 1), None);
        assert_eq!(holder(TEXT + 0x3f), Some(("first", 0x40)));
        assert_eq!(holder(TEXT + 0x40), Some(("last", 0x10)));
        assert_eq!(holder(TEXT + 0x50), None);
    }

    #[test]
    fn a_name_that_could_control_a_terminal_is_dropped() {
        for name in ["", "\x1b[2J", "a\nb", "\u{9b}", &"a".repeat(MAX_NAME + 1)] {
            assert_eq!(Symbol::new(TEXT, b'T', name.as_bytes()), None);
        }
    }
}
