//! What targets can use up, and how much of each is left. docs/budgets.md has the rules.

use std::fmt;

use serde::{Deserialize, Serialize};
use zerosim_shared::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Budget {
    Memory,
    /// The percentage of time in which the platform is not stalled waiting for memory.
    Pressure,
    /// The slots in swap. A page in zswap takes a slot too.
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
    /// Less than twice the reserve is free, which is worth a warning.
    Low,
    /// Less than the reserve is free. The rest is for targets that have taken less than their
    /// share.
    Short,
    /// Less than half of the reserve is free. The rest is for the platform itself.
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

    /// Returns what is free as a percentage of the reserve, so that budgets can be compared.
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

/// Returns a warning for each budget that is low or worse. Each starts with a newline, so that the
/// text can be appended to a message.
pub fn warnings(gauges: &[Gauge]) -> String {
    let low = gauges.iter().filter(|gauge| gauge.level() != Level::Ample);
    low.flat_map(|gauge| ["\nwarning: ".into(), gauge.to_string()]).collect()
}

/// How much of its platform's resources a target holds. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holdings {
    pub resident: u64,
    /// The kernel's memory for the target: page tables, KVM's own records, and `pool`.
    pub kernel: u64,
    /// The uncompressed size of the target's pages in zswap. `pool` is the space that they take
    /// there.
    pub compressed: u64,
    pub pool: u64,
    pub spilled: u64,
    /// What the target has written to its result and its scratch disk since it started.
    pub written: u64,
    /// How long the target has waited for memory, in microseconds.
    pub stalled: u64,
}

impl Holdings {
    /// Returns the size of the target's data, whether it is resident, compressed or on disk.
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
