//! Linux's ORC tables, which say for each instruction how to find the frame of its caller.

use std::iter;

use super::memory::Memory;
use super::registers::Registers;

/// The bytes that an entry has in the table of addresses.
pub const ADDRESS_SIZE: usize = 4;
/// The bytes that an entry has in the table of rules.
pub const RULE_SIZE: usize = 6;

/// The numbers by which a rule names what an offset is added to.
mod base {
    pub const NONE: u8 = 0;
    pub const CALLERS_SP: u8 = 1;
    pub const DX: u8 = 2;
    pub const DI: u8 = 3;
    pub const BP: u8 = 4;
    pub const SP: u8 = 5;
    pub const R10: u8 = 6;
    pub const R13: u8 = 7;
    pub const AT_BP: u8 = 8;
    pub const AT_SP: u8 = 9;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Before6_4,
    Since6_4,
}

impl Format {
    /// Tells the format by the rule that every function starts with, since distributions bring
    /// newer formats to older releases. Returns `None` if that rule is rare in both, as in one
    /// unknown.
    pub fn of(rules: &[u8]) -> Option<Self> {
        let is_common = |format: &Self| {
            let rules = rules.chunks_exact(RULE_SIZE).map(|bytes| Rule::parse(bytes, *format));
            let all = rules.len();
            let is_first = |r: &Rule| (r.kind, r.sp_base, r.sp_offset) == (Kind::Call, base::SP, 8);
            rules.filter(is_first).count() > all / 20
        };
        [Self::Since6_4, Self::Before6_4].into_iter().find(is_common)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Unknown,
    /// Nothing has called this code.
    Outermost,
    Call,
    /// The frame is a whole `pt_regs`.
    Saved,
    /// The frame is only what the processor pushes for an interrupt.
    Pushed,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    kind: Kind,
    sp_base: u8,
    sp_offset: i16,
    bp_base: u8,
    bp_offset: i16,
}

impl Rule {
    fn parse(bytes: &[u8], format: Format) -> Self {
        let (sp_base, bp_base, flags) = (bytes[4] & 0xf, bytes[4] >> 4, bytes[5]);
        let kind = match format {
            Format::Since6_4 => match flags & 7 {
                1 => Kind::Outermost,
                2 => Kind::Call,
                3 => Kind::Saved,
                4 => Kind::Pushed,
                _ => Kind::Unknown,
            },
            // The flag for the end is the third bit, or in Linux 6.3 the fourth.
            Format::Before6_4 => match (sp_base, flags & 3) {
                (base::NONE, _) if flags & 0b1100 != 0 => Kind::Outermost,
                (base::NONE, _) => Kind::Unknown,
                (_, 0) => Kind::Call,
                (_, 1) => Kind::Saved,
                (_, 2) => Kind::Pushed,
                _ => Kind::Unknown,
            },
        };
        let offset = |at: usize| i16::from_le_bytes([bytes[at], bytes[at + 1]]);
        Self { kind, sp_base, sp_offset: offset(0), bp_base, bp_offset: offset(2) }
    }

    pub fn is_outermost(&self) -> bool {
        self.kind == Kind::Outermost
    }

    /// Returns the registers of the code that has called, or been interrupted by, the code at
    /// `now`.
    pub fn apply(&self, now: &Registers, memory: &mut dyn Memory) -> Option<Registers> {
        let offset = |base: u64| base.wrapping_add_signed(self.sp_offset.into());
        let frame = match self.sp_base {
            base::SP => offset(now.sp),
            base::BP => offset(now.bp),
            base::AT_SP => offset(memory.u64(now.sp)?),
            base::AT_BP => memory.u64(offset(now.bp))?,
            base::DX => now.scratch?.dx,
            base::DI => now.scratch?.di,
            base::R10 => now.scratch?.r10,
            base::R13 => now.scratch?.r13,
            _ => return None,
        };
        let outer = match self.kind {
            Kind::Call => Registers::of_caller(memory.u64(frame.wrapping_sub(8))?, frame, now.bp),
            Kind::Saved => Registers::saved_at(memory, frame)?,
            Kind::Pushed => now.before_interrupt(memory, frame)?,
            Kind::Unknown | Kind::Outermost => return None,
        };
        let bp = match self.bp_base {
            base::NONE => outer.bp,
            base::CALLERS_SP => memory.u64(frame.wrapping_add_signed(self.bp_offset.into()))?,
            base::BP => memory.u64(now.bp.wrapping_add_signed(self.bp_offset.into()))?,
            _ => return None,
        };
        Some(Registers { bp, ..outer })
    }
}

/// Each rule holds from its address to that of the next.
#[derive(Default)]
pub struct Table(Vec<(u64, Rule)>);

impl Table {
    /// Joins the two tables. Each of `addresses` is relative to its own place, and they start at
    /// `addresses_at`.
    pub fn new(addresses_at: u64, addresses: &[u8], rules: &[u8], format: Format) -> Self {
        let addresses = addresses.chunks_exact(ADDRESS_SIZE).enumerate().map(|(number, bytes)| {
            let offset = i32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
            let place = addresses_at.wrapping_add((number * ADDRESS_SIZE) as u64);
            place.wrapping_add_signed(offset.into())
        });
        let rules = rules.chunks_exact(RULE_SIZE).map(|bytes| Rule::parse(bytes, format));
        let mut entries: Vec<_> = iter::zip(addresses, rules).collect();
        // The entry that ends one object file's code can share its address with the next one's
        // first.
        entries.sort_by_key(|(address, rule)| (*address, rule.kind != Kind::Unknown));
        Self(entries)
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let after = self.0.partition_point(|&(start, _)| start <= address);
        self.0[..after].last().map(|&(_, rule)| rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_known_by_its_commonest_rule() {
        assert_eq!(Format::of(&[8, 0, 0, 0, 5, 0]), Some(Format::Before6_4));
        assert_eq!(Format::of(&[8, 0, 0, 0, 5, 2]), Some(Format::Since6_4));
        assert_eq!(Format::of(&[8, 0, 0, 0, 3, 2]), None);
        assert_eq!(Format::of(&[]), None);
    }

    #[test]
    fn the_formats_number_the_same_kinds_differently() {
        for (kind, old, new) in [
            (Kind::Unknown, [0, 0], [0, 0]),
            (Kind::Outermost, [0, 4], [0, 1]),
            (Kind::Outermost, [0, 8], [0, 1]),
            (Kind::Call, [5, 0], [5, 2]),
            (Kind::Saved, [5, 5], [5, 11]),
            (Kind::Pushed, [5, 2], [5, 12]),
        ] {
            for ([bases, flags], format) in [(old, Format::Before6_4), (new, Format::Since6_4)] {
                assert_eq!(Rule::parse(&[0, 0, 0, 0, bases, flags], format).kind, kind);
            }
        }
    }
}
