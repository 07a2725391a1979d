//! Describes a new mapping in an address space, and finds how much of it a rule covers.

use std::cmp::Ordering;
use std::ops::Range;

use zerosim_cbmm::profile::{Condition, Policy, Quantity, Rule, Section};
use zerosim_shared::size::PAGE;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub section: Section,
    pub range: Range<u64>,
    /// Where the section begins. `Mmap` grows down from there.
    pub origin: u64,
    pub prot: i32,
    pub flags: i32,
    pub fd: i32,
    pub off: u64,
    /// Whether the mapping has no file behind it. That goes for a mapping of `/dev/zero` too,
    /// whatever `flags` say.
    pub is_anonymous: bool,
}

impl Mapping {
    pub fn anonymous(section: Section, range: Range<u64>, origin: u64) -> Self {
        let (prot, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        Self { section, range, origin, prot, flags, fd: -1, off: 0, is_anonymous: true }
    }

    pub fn can_be_huge(&self) -> bool {
        self.is_anonymous && self.flags & (libc::MAP_TYPE | libc::MAP_HUGETLB) == libc::MAP_PRIVATE
    }

    /// Whether the mapping is populated by writing and not by reading. A file's is not, since
    /// writing would copy its pages or make them dirty.
    pub fn fills_by_writing(&self) -> bool {
        self.is_anonymous && self.prot & libc::PROT_WRITE != 0
    }

    pub fn covered_by(&self, rule: &Rule) -> Option<Range<u64>> {
        let applies = match rule.policy {
            Policy::Huge => self.can_be_huge(),
            Policy::Eager => self.fills_by_writing() || self.prot & libc::PROT_READ != 0,
        };
        if rule.section != self.section || !applies {
            return None;
        }
        let whole = self.range.start.into()..self.range.end.into();
        let part = rule.conditions.iter().try_fold(whole, |part, c| self.narrow(part, c))?;
        // Round both bounds up, so that rules which meet leave no page out.
        let page = |bound| u64::try_from(bound).ok()?.checked_next_multiple_of(PAGE);
        Some(page(part.start)?..page(part.end)?).filter(|part| !part.is_empty())
    }

    fn narrow(&self, part: Range<i128>, condition: &Condition) -> Option<Range<i128>> {
        let &Condition { quantity, order, value } = condition;
        let test = |actual: i128| (actual.cmp(&value) == order).then(|| part.clone());
        let cut = |order, address: i128| match order {
            Ordering::Greater => Some(part.start.max(address)..part.end),
            Ordering::Less => Some(part.start..part.end.min(address)),
            Ordering::Equal => (address == self.range.start.into()).then(|| part.clone()),
        };
        let origin = i128::from(self.origin);
        match quantity {
            Quantity::Addr => cut(order, value),
            Quantity::SectionOff if self.section == Section::Mmap => {
                cut(order.reverse(), origin - value)
            }
            Quantity::SectionOff => cut(order, origin + value),
            Quantity::Len => test((self.range.end - self.range.start).into()),
            Quantity::Prot => test(self.prot.into()),
            Quantity::Flags => test(self.flags.into()),
            Quantity::Fd => test(self.fd.into()),
            Quantity::Off => test(self.off.into()),
        }
    }
}

/// Removes `part` from `ranges`, and returns the pieces that were removed.
pub fn take(ranges: &mut Vec<Range<u64>>, part: &Range<u64>) -> Vec<Range<u64>> {
    let common = ranges.iter().map(|old| old.start.max(part.start)..old.end.min(part.end));
    let common = common.filter(|range| !range.is_empty()).collect();
    let sides =
        |old: &Range<u64>| [old.start..old.end.min(part.start), old.start.max(part.end)..old.end];
    *ranges = ranges.iter().flat_map(sides).filter(|range| !range.is_empty()).collect();
    common
}

#[cfg(test)]
mod tests {
    use zerosim_cbmm::profile::parse;

    use super::*;

    #[test]
    fn addresses_cut_a_mapping_and_the_rest_choose_it() {
        let all = 0x10000..0x20000;
        for (section, rule, expected) in [
            (Section::Mmap, "mmap,1,addr,>,0x14000,addr,<,0x15001", Some(0x14000..0x16000)),
            (Section::Mmap, "mmap,1,addr,>,0xffffffffffffffff", None),
            (Section::Mmap, "mmap,1,addr,<,-5", None),
            (Section::Mmap, "mmap,1,addr,=,0x10000", Some(all.clone())),
            (Section::Mmap, "mmap,1,addr,=,0x11000", None),
            (Section::Mmap, "mmap,1,section_off,<,0x3000", Some(0x1d000..0x20000)),
            (Section::Heap, "heap,1,section_off,<,0x3000", Some(0x10000..0x13000)),
            (Section::Mmap, "mmap,1,len,>,0xffff,prot,=,3,fd,<,0", Some(all.clone())),
            (Section::Mmap, "mmap,1,len,>,0x10000", None),
            (Section::Heap, "mmap,1", None),
        ] {
            let origin = if section == Section::Mmap { all.end } else { all.start };
            let rules = parse(&format!("huge,{rule}")).unwrap();
            let mapping = Mapping::anonymous(section, all.clone(), origin);
            assert_eq!(mapping.covered_by(&rules[0]), expected, "{rule}");
        }
    }
}
