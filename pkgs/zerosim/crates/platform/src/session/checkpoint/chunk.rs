//! Packs the pieces of neighbouring extents together. docs/checkpoints.md has the format.
//!
//! A chunk is what a restored target fetches at once. It holds hundreds of records, so that a sweep
//! through them needs few round trips, or a single extent of data.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use zerosim_model::checkpoint::Part;

use super::ram::MAX_PIECE;

/// A chunk ends before the piece that would take it beyond this.
const ENOUGH: usize = 128 << 10;
const HEADER: usize = 12;

#[derive(Default)]
pub struct Packer {
    extents: Vec<Range<u64>>,
    bytes: Vec<u8>,
}

impl Packer {
    /// Returns the chunk so far, if the piece begins a new one.
    pub fn add(&mut self, extent: u64, piece: &[u8]) -> Option<Part> {
        let full = (self.bytes.len() + piece.len() > ENOUGH).then(|| self.finish()).flatten();
        match self.extents.last_mut() {
            Some(last) if last.end == extent => last.end += 1,
            _ => self.extents.push(extent..extent + 1),
        }
        self.bytes.extend(extent.to_le_bytes());
        self.bytes.extend((piece.len() as u32).to_le_bytes());
        self.bytes.extend(piece);
        full
    }

    pub fn finish(&mut self) -> Option<Part> {
        let extents = std::mem::take(&mut self.extents);
        let bytes = lz4_flex::block::compress(&self.bytes);
        self.bytes.clear();
        (!extents.is_empty()).then_some(Part::Chunk { extents, bytes })
    }
}

/// Returns a chunk's pieces by their extents. `buffer` is only kept from call to call.
pub fn unpack(chunk: &[u8], buffer: &mut Vec<u8>) -> Result<HashMap<u64, Vec<u8>>> {
    buffer.resize(HEADER + MAX_PIECE, 0);
    let length = lz4_flex::block::decompress_into(chunk, buffer).ok().context("it is not LZ4")?;
    let (mut rest, mut pieces) = (&buffer[..length], HashMap::new());
    let mut next = || {
        let (extent, after) = rest.split_first_chunk()?;
        let (length, after) = after.split_first_chunk()?;
        let piece;
        (piece, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        pieces.insert(u64::from_le_bytes(*extent), piece.to_vec());
        Some(rest.is_empty())
    };
    while !next().context("a piece is cut short")? {}
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn each_piece_is_in_the_chunk_that_lists_it(sizes in btree_map(0..60u64, 1..90_000usize, 1..30)) {
            let (mut packer, piece) = (Packer::default(), |extent: u64| vec![extent as u8; sizes[&extent]]);
            let mut parts: Vec<_> = sizes.keys().flat_map(|&e| packer.add(e, &piece(e))).collect();
            parts.extend(packer.finish());
            let mut listed = Vec::new();
            for part in parts {
                let Part::Chunk { extents, bytes } = part else { unreachable!() };
                let pieces = unpack(&bytes, &mut Vec::new()).unwrap();
                listed.extend(extents.iter().cloned().flatten());
                prop_assert_eq!(pieces, extents.into_iter().flatten().map(|e| (e, piece(e))).collect());
            }
            prop_assert!(listed.iter().eq(sizes.keys()));
        }

        #[test]
        fn no_chunk_gives_more_than_it_holds(bytes in vec(prop_oneof![Just(0), any::<u8>()], 0..64)) {
            let pieces = unpack(&lz4_flex::block::compress(&bytes), &mut Vec::new());
            prop_assert!(pieces.unwrap_or_default().values().map(Vec::len).sum::<usize>() <= bytes.len());
        }
    }
}
