//! The clock behind the `time_ns` of samples: target time since boot, as the agent's monitors read
//! it.

use rustix::time::{ClockId, clock_gettime};
use zerosim_shared::tsc::{self, Rate};

pub fn now_ns() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Dates readings of the TSC, for loops too tight to ask the kernel. The rate is only an
/// estimate, so each burst of readings takes a new anchor.
pub struct Anchor {
    rate: Rate,
    ns: u64,
    cycles: u64,
}

impl Anchor {
    pub fn new(rate: Rate) -> Self {
        Self { rate, ns: now_ns(), cycles: tsc::now() }
    }

    /// Converts a reading of the TSC to a time. The reading must have come after the anchor.
    pub fn ns_at(&self, cycles: u64) -> u64 {
        self.ns + self.rate.ns(cycles.saturating_sub(self.cycles))
    }
}
