//! Writes seeded patterns, rewrites some, and reads everything back.
//!
//! Each pattern takes another path through the platform: zeros are dropped, single bytes force a
//! split, strides compress to almost nothing, and random pages spill to disk. Rewriting moves
//! extents from one path to another, which is where a stale copy would show.

use anyhow::{Result, bail};
use fastrand::Rng;
use zerosim_shared::workload::Data;

use crate::memory::{self, EXTENT, PAGE};
use crate::report::metric;

const WORDS: usize = EXTENT / 8;
const PAGE_WORDS: usize = PAGE / 8;
/// One extent in this many is rewritten.
const REWRITE_EVERY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pattern {
    Zeros,
    SingleBytes,
    Strides,
    Random,
}

/// Writes what an extent holds after `generation` rewrites.
fn generate(words: &mut [u64], seed: u64, data: Data, extent: usize, generation: u64) -> Pattern {
    let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ (extent as u64 * 2 + generation));
    let pattern = match rng.u8(..16) {
        _ if data == Data::Random => Pattern::Random,
        0..7 => Pattern::Zeros,
        7..12 => Pattern::SingleBytes,
        12..14 => Pattern::Strides,
        _ => Pattern::Random,
    };
    match pattern {
        Pattern::Zeros => words.fill(0),
        Pattern::SingleBytes => {
            words.fill(0);
            for _ in 0..rng.u8(1..8) {
                // The edges of a page are where a scan for zeros would slip.
                let offset = [0, PAGE - 1, rng.usize(..PAGE)][rng.usize(..3)];
                let byte = rng.usize(..EXTENT / PAGE) * PAGE + offset;
                words[byte / 8] = u64::from(rng.u8(1..)) << (byte % 8 * 8);
            }
        }
        Pattern::Strides => {
            for page in words.chunks_exact_mut(PAGE_WORDS) {
                let period = if rng.bool() { 1 } else { 8 };
                page[..period].fill_with(|| rng.u64(..));
                let step = rng.u64(..1 << 16);
                for word in period..PAGE_WORDS {
                    page[word] = page[word - period].wrapping_add(step);
                }
            }
        }
        Pattern::Random => words.fill_with(|| rng.u64(..)),
    }
    pattern
}

fn write(memory: &mut [u64], seed: u64, data: Data) {
    for (extent, words) in memory.chunks_exact_mut(WORDS).enumerate() {
        generate(words, seed, data, extent, 0);
    }
    for (extent, words) in memory.chunks_exact_mut(WORDS).enumerate().step_by(REWRITE_EVERY) {
        generate(words, seed, data, extent, 1);
    }
}

/// Checks that memory holds what was written, and returns how many extents held each pattern.
fn check(memory: &[u64], seed: u64, data: Data) -> Result<[usize; 4]> {
    let mut expected = vec![0; WORDS];
    let mut counts = [0; 4];
    for (extent, words) in memory.chunks_exact(WORDS).enumerate() {
        let pattern =
            generate(&mut expected, seed, data, extent, (extent % REWRITE_EVERY == 0).into());
        counts[pattern as usize] += 1;
        if words.iter().zip(&expected).fold(0, |bits, (a, b)| bits | (a ^ b)) != 0 {
            let word = (0..WORDS).find(|&word| words[word] != expected[word]).unwrap_or_default();
            bail!(
                "memory is corrupt at offset {:#x}, in {pattern:?}: wrote {:#x}, read {:#x}",
                extent * EXTENT + word * 8,
                expected[word],
                words[word],
            );
        }
    }
    Ok(counts)
}

pub fn run(bytes: usize, seed: u64, data: Data) -> Result<()> {
    let mut mapping = memory::map(bytes)?;
    // SAFETY: any eight bytes are a valid u64. The mapping is aligned, so none is left over.
    let (_, memory, _) = unsafe { mapping.align_to_mut::<u64>() };
    write(memory, seed, data);
    let counts = check(std::hint::black_box(memory), seed, data)?;
    metric("verified_bytes", counts.iter().sum::<usize>() * EXTENT)?;
    for (name, count) in ["zeros", "single_bytes", "strides", "random"].iter().zip(counts) {
        metric(&format!("{name}_extents"), count)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_is_found_and_located() {
        let mut memory = vec![0; 3 * WORDS];
        write(&mut memory, 7, Data::Mixed);
        assert_eq!(check(&memory, 7, Data::Mixed).unwrap().iter().sum::<usize>(), 3);
        memory[2 * WORDS + 1] ^= 1;
        assert!(
            check(&memory, 7, Data::Mixed).unwrap_err().to_string().contains("offset 0x400008")
        );
    }
}
