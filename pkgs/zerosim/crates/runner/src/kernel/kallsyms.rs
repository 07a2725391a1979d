//! Finds and decodes the kallsyms tables in a kernel's `.rodata`, where no symbol points to them.
//!
//! Each name is a string of tokens, and the table of tokens is the only one that can be known by
//! sight. The others are found from it, and every find is checked against another table.
//!
//! | Table | Holds |
//! |---|---|
//! | count | The number of symbols |
//! | names | For each symbol, a length and as many tokens, which spell its kind and its name |
//! | markers | Where every 256th name starts. Some releases have another table after this one |
//! | tokens | 256 strings, each with a NUL |
//! | index | Where each token starts |
//! | offsets, base | The addresses. They come before the count until Linux 6.3, and here since |

use std::iter;

use memchr::memmem;

use super::table::{MAX_NAME, Symbol};

/// A character that is part of any name is its own token, so the digits are always in a row.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const TOKENS: usize = 256;
const NAMES_PER_MARKER: usize = 256;
const ALIGNMENT: usize = 8;
/// The most symbols. Debian's kernel has a twentieth as many.
const MAX_SYMBOLS: usize = 4 << 20;
/// The most places and names that are tried, so that no image can make the search take long.
const MAX_STEPS: usize = 64 << 20;

/// Returns the symbols at their link-time addresses. `text` is the address of the `.text` section.
pub fn read(rodata: &[u8], text: u64) -> Option<Vec<Symbol>> {
    let mut steps = 0..MAX_STEPS;
    memmem::find_iter(rodata, DIGITS).find_map(|digits| {
        let tokens = Tokens::around(rodata, digits)?;
        let places = (0..tokens.start).step_by(ALIGNMENT).rev();
        let (count_at, names) = places.take(steps.len()).find_map(|at| {
            steps.next()?;
            Some((at, names_after(&rodata[..tokens.start], at, &tokens, &mut steps)?))
        })?;
        let size = (4 * names.len()).next_multiple_of(ALIGNMENT) + 8;
        [Some(tokens.end), count_at.checked_sub(size)].into_iter().find_map(|offsets_at| {
            let addresses = addresses(rodata.get(offsets_at?..)?.get(..size)?, names.len())?;
            let symbols = iter::zip(addresses, &names).filter_map(|(address, name)| {
                let spelt = tokens.spell(name);
                let (&kind, name) = spelt.split_first()?;
                Symbol::new(address, kind, name)
            });
            let symbols: Vec<_> = symbols.collect();
            let marks_text = |symbol: &Symbol| ["_text", "_stext"].contains(&&*symbol.name);
            symbols.iter().any(|s| s.address == text && marks_text(s)).then_some(symbols)
        })
    })
}

struct Tokens<'a> {
    strings: Vec<&'a [u8]>,
    start: usize,
    /// Where the index ends.
    end: usize,
}

impl<'a> Tokens<'a> {
    /// Reads the table in which the token for `0` is at `digits`, if its index agrees with it.
    fn around(rodata: &'a [u8], digits: usize) -> Option<Self> {
        let string_at = |at: usize| {
            let rest = rodata.get(at..)?;
            Some(&rest[..rest.iter().take(MAX_NAME).position(|&byte| byte == 0)?])
        };
        let zero = usize::from(b'0');
        let last_end = (zero..TOKENS).try_fold(digits, |at, _| Some(at + string_at(at)?.len() + 1));
        let index_at = last_end?.next_multiple_of(ALIGNMENT);
        let end = index_at + 2 * TOKENS;
        let index: Vec<_> = (rodata.get(index_at..end)?.chunks_exact(2))
            .map(|entry| usize::from(u16::from_le_bytes([entry[0], entry[1]])))
            .collect();

        let start = digits.checked_sub(index[zero])?;
        let mut next = 0;
        let strings = index.into_iter().map(|offset| {
            let string = string_at(start + offset).filter(|_| offset == next)?;
            next += string.len() + 1;
            Some(string)
        });
        Some(Self { strings: strings.collect::<Option<_>>()?, start, end })
    }

    /// Spells a name, but stops once it is too long to be a symbol's.
    fn spell(&self, name: &[u8]) -> Vec<u8> {
        let letters = name.iter().flat_map(|&token| self.strings[usize::from(token)]);
        letters.copied().take(MAX_NAME + 2).collect()
    }
}

/// Returns the tokens of each name, if the count is at `count_at` and the markers agree.
fn names_after<'a>(
    rodata: &'a [u8],
    count_at: usize,
    tokens: &Tokens,
    steps: &mut impl Iterator,
) -> Option<Vec<&'a [u8]>> {
    // With a single marker, which is always zero, there would be nothing to check.
    let count = u32_at(rodata, count_at)? as usize;
    if !(NAMES_PER_MARKER + 1..=MAX_SYMBOLS).contains(&count) {
        return None;
    }
    let table = rodata.get(count_at + ALIGNMENT..)?;
    let (mut names, mut markers, mut rest) = (Vec::new(), Vec::new(), table);
    for number in 0..count {
        steps.next()?;
        if number % NAMES_PER_MARKER == 0 {
            markers.push(table.len() - rest.len());
        }
        let (length, after) = match rest {
            [low @ 0x80..=0xff, high, after @ ..] => {
                (usize::from(low & 0x7f) | (usize::from(*high) << 7), after)
            }
            [length, after @ ..] => (usize::from(*length), after),
            [] => return None,
        };
        let (name, after) = after.split_at_checked(length)?;
        let kind = tokens.strings[usize::from(*name.first()?)].first()?;
        if !kind.is_ascii_alphabetic() && *kind != b'?' {
            return None;
        }
        names.push(name);
        rest = after;
    }
    let markers_at = (table.len() - rest.len()).next_multiple_of(ALIGNMENT);
    let is_stored = |(number, &marker): (usize, &usize)| {
        u32_at(table, markers_at + 4 * number).is_some_and(|stored| stored as usize == marker)
    };
    markers.iter().enumerate().all(is_stored).then_some(names)
}

/// Decodes `count` offsets and the base that follows them, if they give addresses in order.
fn addresses(table: &[u8], count: usize) -> Option<Vec<u64>> {
    let base = u64::from_le_bytes(*table.last_chunk()?);
    let offsets = (0..count).map(|number| Some(u32_at(table, 4 * number)? as i32));
    let offsets: Vec<_> = offsets.collect::<Option<_>>()?;
    // Where per-CPU variables start at zero, their addresses are stored as they are. All other
    // offsets are then inverted, which makes them negative.
    let has_absolute = offsets.iter().any(|&offset| offset < 0);
    let address = |offset: i32| match offset {
        ..0 => base.wrapping_add(!offset as u64),
        _ if has_absolute => offset as u64,
        _ => base.wrapping_add(offset as u64),
    };
    let addresses: Vec<_> = offsets.into_iter().map(address).collect();
    addresses.is_sorted().then_some(addresses)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernel::samples::{TEXT, seeded};

    /// This token stands for `FUNCTION`, and every other for itself or for nothing.
    const SHORT: &str = "\x01";
    const FUNCTION: &str = "tfunction_";

    #[derive(Clone, Copy, Debug)]
    enum Layout {
        Linux5_10,
        Linux6_2,
        Linux6_4,
        Linux6_15,
    }
    const LAYOUTS: [Layout; 4] =
        [Layout::Linux5_10, Layout::Linux6_2, Layout::Linux6_4, Layout::Linux6_15];

    /// Lists each symbol's offset from `_text`, and its kind and name.
    fn listing() -> Vec<(u32, String)> {
        let ends = [(0, "T_text".into()), (0x9000, format!("D{}", "long".repeat(40)))];
        let functions = (1..300).map(|number| (16 * number, format!("{FUNCTION}{number}")));
        let mut listing: Vec<_> = ends.into_iter().chain(functions).collect();
        listing.sort();
        listing
    }

    fn rodata(layout: Layout) -> Vec<u8> {
        let (mut offsets, mut names, mut markers) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (offset, name)) in listing().into_iter().enumerate() {
            let is_inverted = !matches!(layout, Layout::Linux6_15);
            offsets.extend(if is_inverted { !offset } else { offset }.to_le_bytes());
            if number % NAMES_PER_MARKER == 0 {
                markers.extend((names.len() as u32).to_le_bytes());
            }
            let name = name.replace(FUNCTION, SHORT);
            match name.len() {
                length @ ..0x80 => names.push(length as u8),
                length => names.extend([length as u8 | 0x80, (length >> 7) as u8]),
            }
            names.extend(name.bytes());
        }
        let (mut tokens, mut index) = (Vec::new(), Vec::new());
        for token in 0..=u8::MAX {
            index.extend((tokens.len() as u16).to_le_bytes());
            match token {
                1 => tokens.extend(FUNCTION.bytes()),
                _ => tokens.extend(token.is_ascii_graphic().then_some(token)),
            }
            tokens.push(0);
        }
        let count = &(listing().len() as u32).to_le_bytes()[..];
        let (base, order) = (&TEXT.to_le_bytes()[..], &[1; 903][..]);
        let tables: &[&[u8]] = match layout {
            Layout::Linux5_10 => &[&offsets, base, count, &names, &markers, &tokens, &index],
            Layout::Linux6_2 => &[&offsets, base, count, &names, &markers, order, &tokens, &index],
            _ => &[count, &names, &markers, &tokens, &index, &offsets, base, order],
        };
        let mut rodata = DIGITS.to_vec();
        for table in tables {
            rodata.resize(rodata.len().next_multiple_of(ALIGNMENT), 0);
            rodata.extend(*table);
        }
        rodata
    }

    #[test]
    fn every_layout_gives_every_symbol() {
        let symbol = |(offset, name): (u32, String)| {
            Symbol::new(TEXT + u64::from(offset), name.as_bytes()[0], &name.as_bytes()[1..])
        };
        let expected: Option<Vec<_>> = listing().into_iter().map(symbol).collect();
        assert!(expected.is_some());
        for layout in LAYOUTS {
            assert_eq!(read(&rodata(layout), TEXT), expected, "{layout:?}");
            assert_eq!(read(&rodata(layout), TEXT + 1), None);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn damaged_tables_give_symbols_in_order_or_none(
            layout in prop::sample::select(&LAYOUTS[..]),
            damage in prop::collection::vec(any::<(usize, u8)>(), 0..4),
            cut in 0..1000_usize,
        ) {
            let mut rodata = rodata(layout);
            let length = rodata.len();
            for (at, byte) in damage {
                rodata[at % length] = byte;
            }
            let symbols = read(&rodata[..length - cut], TEXT).unwrap_or_default();
            prop_assert!(symbols.is_sorted_by_key(|symbol| symbol.address));
        }
    }
}
