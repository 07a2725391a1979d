//! The samples of `--profile`, as they pass from the platform to the run, and their summary.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Status;

pub const FOLDED: &str = "profile.folded";
pub const FLAME_GRAPH: &str = "profile.svg";
pub const FIREFOX: &str = "profile.json";

pub const MIN_INTERVAL: Duration = Duration::from_micros(10);
pub const DEFAULT_INTERVAL: Duration = Duration::from_millis(1);
pub const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// The size of `struct kvm_vtime_sample`, and the offset of its `regs`.
const HEADER: usize = 176;
const REGISTERS: usize = 48;
const LONG_MODE: u32 = 1;
const SPINNING: u32 = 2;

/// What a session tells the run's profiler.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Whole samples, as kernel-0sim gives them.
    Samples(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A phase begins, with the clock like this.
    Mark(Phase, Box<Status>),
    /// The command is over, and the target is kept for the profiler to read until the run stops it.
    Lingering,
}

/// The phases of a run, in their order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Phase {
    Boot,
    Preparing,
    Command,
    Clearing,
    Over,
}

/// A `struct kvm_vtime_sample` of `linux/kvm_vtime.h`, with its pieces.
pub struct Sample {
    bytes: Vec<u8>,
}

impl Sample {
    /// Splits what the kernel has given. It stops at anything that is not a whole sample.
    pub fn all(mut bytes: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let size = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
            let (sample, rest) = bytes.split_at_checked(size).filter(|_| size >= HEADER)?;
            bytes = rest;
            Some(Self { bytes: sample.into() })
        })
    }

    fn word(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self.bytes[offset..].first_chunk().expect("the header is whole"))
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_user(&self) -> bool {
        self.word(8) as u32 == 3
    }

    fn has(&self, flag: u32) -> bool {
        (self.word(8) >> 32) as u32 & flag != 0
    }

    pub fn is_long_mode(&self) -> bool {
        self.has(LONG_MODE)
    }

    pub fn time_ns(&self) -> u64 {
        self.word(16)
    }

    /// The time that it stands for: at work, spinning, and charged for slow memory.
    pub fn weights_ns(&self) -> [u64; 3] {
        let (run, charged) = (self.word(24), self.word(32).min(self.word(24)));
        let spin = if self.has(SPINNING) { run - charged } else { 0 };
        [run - charged - spin, spin, charged]
    }

    pub fn ip(&self) -> u64 {
        self.word(40)
    }

    /// The general registers, by their numbers in an instruction.
    pub fn registers(&self) -> [u64; 16] {
        std::array::from_fn(|number| self.word(REGISTERS + 8 * number))
    }

    /// As much as it has of the target's memory from `address` on.
    pub fn memory(&self, address: u64) -> &[u8] {
        let mut rest = &self.bytes[HEADER..];
        let pieces = std::iter::from_fn(|| {
            let (start, after) = rest.split_first_chunk()?;
            let (length, after) = after.split_first_chunk()?;
            let bytes = after.get(..u64::from_le_bytes(*length) as usize)?;
            rest = after.get(bytes.len().next_multiple_of(8)..)?;
            Some((u64::from_le_bytes(*start), bytes))
        });
        let parts =
            pieces.filter_map(|(start, bytes)| bytes.get(address.wrapping_sub(start) as usize..));
        parts.max_by_key(|part| part.len()).unwrap_or_default()
    }
}

/// `profile` in `result.json`.
#[derive(Default, Serialize)]
pub struct ProfileRecord {
    pub interval_s: f64,
    pub samples: u64,
    /// Which of `boot` and `command` the next two fields are of.
    pub subject: &'static str,
    /// How long that has taken, in target time.
    pub subject_s: f64,
    /// Those with the most time, from the first.
    pub functions: Vec<FunctionRecord>,
}

#[derive(Serialize)]
pub struct FunctionRecord {
    pub name: String,
    pub in_kernel: bool,
    pub own_s: f64,
    /// Its share of the time in which the vCPUs were not idle.
    pub share: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_that_overruns_its_sample_is_left_out() {
        let mut words = [0_u64; 28];
        words[0] = 28 * 8;
        words[22..].copy_from_slice(&[0x1000, 3, 0x0003_0201, 0x2000, u64::MAX, 7]);
        let bytes = words.map(u64::to_le_bytes).concat().repeat(2);
        let samples: Vec<_> = Sample::all(&bytes[..bytes.len() - 1]).collect();
        assert_eq!(samples.len(), 1);
        assert_eq!(
            [0x1001, 0x1003, 0x2000].map(|at| samples[0].memory(at)),
            [&[2, 3][..], &[], &[]]
        );
    }
}
