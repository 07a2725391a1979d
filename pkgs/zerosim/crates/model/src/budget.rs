//! What targets can use up, and how much of each is left. docs/budgets.md has the rules.

use std::fmt;

use serde::{Deserialize, Serialize};
use zerosim_shared::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Budget {
    Memory,
    /// The time, in percent, in which the platform does more than wait for memory.
    Pressure,
    /// Slots, which pages in zswap take too.
    Swap,
    Disk,
    DiskMetadata,
    /// The file system under an embedded platform's sparse disk.
    Backing,
    Results,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Ample,
    /// Under twice the reserve: worth a warning.
    Low,
    /// Under the reserve, which is for those that have taken less than their share.
    Short,
    /// Under half of it, which is for the platform itself.
    Spent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub budget: Budget,
    pub free: u64,
    pub total: u64,
    pub reserve: u64,
}

impl Gauge {
    pub fn level(&self) -> Level {
        match self.reserve {
            reserve if self.free < reserve / 2 => Level::Spent,
            reserve if self.free < reserve => Level::Short,
            reserve if self.free / 2 < reserve => Level::Low,
            _ => Level::Ample,
        }
    }

    /// For comparing budgets: what is free, in percent of the reserve.
    pub fn slack(&self) -> u64 {
        self.free.saturating_mul(100) / self.reserve.max(1)
    }
}

impl fmt::Display for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.budget {
            Budget::Pressure => {
                let stalled = self.total.saturating_sub(self.free);
                return write!(f, "the platform waits for memory {stalled}% of the time");
            }
            Budget::Memory => "the platform's memory",
            Budget::Swap => "the platform's swap",
            Budget::Disk => "the platform's disk",
            Budget::DiskMetadata => "the thin pool's metadata",
            Budget::Backing => "the file system under the platform's disk",
            Budget::Results => "the results disk",
        };
        write!(f, "{what} has {} of {} left", Size(self.free), Size(self.total))
    }
}

/// A line for each that is low, to follow another.
pub fn warnings(gauges: &[Gauge]) -> String {
    let low = gauges.iter().filter(|gauge| gauge.level() != Level::Ample);
    low.flat_map(|gauge| ["\nwarning: ".into(), gauge.to_string()]).collect()
}

/// What a target has of its platform, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holdings {
    pub resident: u64,
    /// Page tables, KVM's own records, and `pool`.
    pub kernel: u64,
    /// Its pages in zswap, and what they take there.
    pub compressed: u64,
    pub pool: u64,
    pub spilled: u64,
    /// To its result and its scratch disk, since it started.
    pub written: u64,
    /// In microseconds: how long it has waited for memory.
    pub stalled: u64,
}

impl Holdings {
    /// All that the target has written, wherever it is now.
    pub fn data(&self) -> u64 {
        self.resident + self.compressed + self.spilled
    }
}

/// What the guard answers each time that a target's session reports to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub paused: Option<Gauge>,
    pub gauges: Vec<Gauge>,
    pub holdings: Holdings,
}
