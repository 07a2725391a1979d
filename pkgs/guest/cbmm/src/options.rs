//! The types and parsers of the options that `0sim-cbmm` shares with `0sim run`.

use std::time::Duration;

use clap::ValueEnum;
use zerosim_shared::duration::{self, DurationError};
use zerosim_shared::monitor;

/// A way to set up transparent huge pages.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Thp {
    /// Wherever one is free
    Always,
    /// Everywhere: a fault compacts and reclaims to get one
    Direct,
    /// Where the program asks
    Madvise,
    /// Nowhere
    Never,
    /// Where a profile asks and one is free, with no promotion or compaction in the background
    Cbmm,
}

pub fn percent(text: &str) -> Result<u8, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|&number| number <= 100).ok_or("expected a percentage from 0 to 100")
}

pub fn interval(text: &str) -> Result<Duration, DurationError> {
    duration::parse_within(text, monitor::INTERVALS)
}
