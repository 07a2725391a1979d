//! A unit of the kernel's code, which is the kernel itself or a module, with its tables.

use std::fmt;
use std::ops::Range;

use super::orc::{self, Rule};
use crate::kernel::table::SymbolTable;

#[derive(Default)]
pub struct Unit {
    pub module: Option<String>,
    /// What must be added to the addresses below to give those in the target.
    pub slide: u64,
    pub ranges: Vec<Range<u64>>,
    pub symbols: SymbolTable,
    pub orc: orc::Table,
}

impl Unit {
    pub fn holds(&self, address: u64) -> bool {
        self.range_of(address.wrapping_sub(self.slide)).is_some()
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        self.orc.rule(address.wrapping_sub(self.slide))
    }

    /// Names `address` by the function that holds `site`.
    pub fn name(&self, address: u64, site: u64) -> Name {
        let site = site.wrapping_sub(self.slide);
        let function = self.range_of(site).and_then(|range| {
            let (symbol, size) = self.symbols.holder(site, range.end)?;
            let offset = address.wrapping_sub(self.slide).wrapping_sub(symbol.address);
            (symbol.address >= range.start).then(|| (symbol.name.clone(), offset, size))
        });
        Name { address, function, module: self.module.clone() }
    }

    fn range_of(&self, address: u64) -> Option<&Range<u64>> {
        self.ranges.iter().find(|range| range.contains(&address))
    }
}

/// An address, and what is known of it. It is shown as in the kernel's own traces.
#[derive(Debug, Default)]
pub struct Name {
    pub address: u64,
    /// The function's name, the offset in it, and its size.
    pub function: Option<(String, u64, u64)>,
    pub module: Option<String>,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.function {
            Some((name, offset, size)) => write!(f, "{name}+{offset:#x}/{size:#x}")?,
            None => write!(f, "{:#x}", self.address)?,
        }
        self.module.iter().try_for_each(|module| write!(f, " [{module}]"))
    }
}
