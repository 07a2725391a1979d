//! Finds the members of the kernel's structures in its BTF, the description of its types.

const MAGIC: [u8; 2] = [0x9f, 0xeb];
/// The most typedefs and qualifiers in a row.
const MAX_ALIASES: usize = 16;
/// The bytes of a type's fixed part, and also those of a member.
const RECORD: usize = 12;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Clone, Copy)]
pub struct Type<'a> {
    name: u32,
    kind: u32,
    /// Whether its members' offsets share their word with a size in bits.
    has_bit_fields: bool,
    /// The size of a structure, or the number of the type that this one stands for.
    size_or_type: u32,
    /// What follows the fixed part, such as members.
    rest: &'a [u8],
}

pub struct Btf<'a> {
    /// The type with number 1 is the first.
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(section: &'a [u8]) -> Option<Self> {
        let header = |index| Some(word(section, index)? as usize);
        let body = section.get(header(1)?..).filter(|_| section.starts_with(&MAGIC))?;
        let part = |index| body.get(header(index)?..)?.get(..header(index + 1)?);
        let (mut records, strings, mut types) = (part(2)?, part(4)?, Vec::new());
        while !records.is_empty() {
            let (name, info, size_or_type) =
                (word(records, 0)?, word(records, 1)?, word(records, 2)?);
            let (kind, count) = ((info >> 24) & 0x1f, info as usize & 0xffff);
            let length = match kind {
                kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
                kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
                kind::ARRAY => RECORD,
                kind::ENUM | kind::PROTOTYPE => 8 * count,
                kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => RECORD * count,
                _ => return None,
            };
            let (rest, next) = records[RECORD..].split_at_checked(length)?;
            types.push(Type { name, kind, has_bit_fields: info >> 31 == 1, size_or_type, rest });
            records = next;
        }
        Some(Self { types, strings })
    }

    pub fn structure(&self, name: &str) -> Option<Type<'a>> {
        self.types.iter().copied().find(|t| t.kind == kind::STRUCT && self.is_named(t.name, name))
    }

    /// Returns the offset in bytes and the type of a structure's member.
    pub fn member(&self, structure: Type, name: &str) -> Option<(u64, Type<'a>)> {
        let mut members = structure.rest.chunks_exact(RECORD);
        let is_it = |member: &&[u8]| word(member, 0).is_some_and(|at| self.is_named(at, name));
        let member = members.find(is_it).filter(|_| structure.kind == kind::STRUCT)?;
        let bits = word(member, 2)? & if structure.has_bit_fields { 0xff_ffff } else { u32::MAX };
        Some((u64::from(bits / 8), self.resolve(word(member, 1)?)?))
    }

    /// Returns the type, the size and the number of the elements in an array of structures.
    pub fn elements(&self, array: Type) -> Option<(Type<'a>, u64, u64)> {
        let element = self.resolve(word(array.rest, 0)?)?;
        let (size, count) = (element.size_or_type.into(), word(array.rest, 2)?.into());
        (array.kind == kind::ARRAY && element.kind == kind::STRUCT)
            .then_some((element, size, count))
    }

    /// Looks up a type by its number, through typedefs and qualifiers.
    fn resolve(&self, mut number: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_ALIASES {
            let found = *self.types.get(number.checked_sub(1)? as usize)?;
            if !matches!(found.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG) {
                return Some(found);
            }
            number = found.size_or_type;
        }
        None
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let rest = self.strings.get(at as usize..).and_then(|s| s.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernel::samples::seeded;

    /// Describes `struct outer { int size; const struct inner all[3]; }`.
    fn section() -> Vec<u8> {
        let strings = "\0inner\0outer\0size\0all\0";
        let name = |name| strings.find(name).unwrap() as u32;
        let types = [
            &[0, kind::INT << 24, 4, 32][..],
            &[name("inner"), (kind::STRUCT << 24) | 1, 16, name("size"), 1, 64],
            &[0, 10 << 24, 2],
            &[0, kind::ARRAY << 24, 0, 3, 1, 3],
            &[name("outer"), (1 << 31) | (kind::STRUCT << 24) | 2, 56],
            &[name("size"), 1, 5 << 24, name("all"), 4, 64],
        ]
        .concat();
        let size = 4 * types.len() as u32;
        let header = [0x1eb9f, 24, 0, size, size, strings.len() as u32];
        header.into_iter().chain(types).flat_map(u32::to_le_bytes).chain(strings.bytes()).collect()
    }

    fn look_up(section: &[u8]) -> Option<[u64; 5]> {
        let btf = Btf::parse(section)?;
        let outer = btf.structure("outer")?;
        let (offset, array) = btf.member(outer, "all")?;
        let (inner, size, count) = btf.elements(array)?;
        Some([btf.member(outer, "size")?.0, offset, size, count, btf.member(inner, "size")?.0])
    }

    #[test]
    fn members_are_found_through_arrays_and_qualifiers() {
        assert_eq!(look_up(&section()), Some([0, 8, 16, 3, 8]));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn damage_causes_no_panic_and_a_cut_is_seen(at: usize, byte: u8) {
            let mut section = section();
            let at = at % section.len();
            prop_assert_eq!(look_up(&section[..at]), None);
            section[at] = byte;
            look_up(&section);
        }
    }
}
