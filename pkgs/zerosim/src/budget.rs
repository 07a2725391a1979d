//! What targets can use up, and how much of each is left. docs/budgets.md has the rules.

use std::os::fd::AsFd;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::{MIB, Size};

use crate::swap::{self, Fill};

const MIN_MEMORY_RESERVE: u64 = 64 * MIB;
const MAX_FILE_SYSTEM_RESERVE: u64 = 256 * MIB;
/// In percent. Writes that are under way when a target is paused still have to land.
const SWAP_RESERVE: u64 = 15;
const PRESSURE_RESERVE: u64 = 10;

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

    pub fn file_system(budget: Budget, file: impl AsFd) -> io::Result<Self> {
        let stat = rustix::fs::fstatvfs(file)?;
        let [free, total] = [stat.f_bavail, stat.f_blocks].map(|n| n.saturating_mul(stat.f_frsize));
        Ok(Self { budget, free, total, reserve: (total / 20).min(MAX_FILE_SYSTEM_RESERVE) })
    }

    fn swap(budget: Budget, free: u64, total: u64) -> Self {
        Self { budget, free, total, reserve: total * SWAP_RESERVE / 100 }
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

/// The budgets that all targets of this platform share.
pub fn platform() -> io::Result<Vec<Gauge>> {
    let (meminfo, fill) = (Counters::meminfo()?, Fill::read());
    let stalled = fs::read_to_string("/proc/pressure/memory").ok().as_deref().and_then(stalled);
    // With no pool of ours, the machine's own swap may still be on a disk.
    let has_disk = fill.is_some() || swap::devices().first().is_some_and(|first| !first.is_ram());
    Ok(gauges(&meminfo, fill, has_disk, stalled.unwrap_or(0)))
}

fn gauges(meminfo: &Counters, fill: Option<Fill>, has_disk: bool, stalled: u64) -> Vec<Gauge> {
    let (total, available) = (meminfo.get("MemTotal"), meminfo.get("MemAvailable"));
    let reserve = MIN_MEMORY_RESERVE.max(total / 32);
    // The whole machine's figure, as no cgroup is charged for swap's arrays or zswap's slack.
    let evictable = meminfo.get("Active(anon)") + meminfo.get("Inactive(anon)");
    let free = available + if has_disk { evictable } else { 0 };
    // A target that waits for its own pages, with memory to spare, is only slow.
    let unstalled = if available < reserve { 100u64.saturating_sub(stalled) } else { 100 };

    let mut gauges = vec![
        Gauge { budget: Budget::Memory, free, total, reserve },
        Gauge { budget: Budget::Pressure, free: unstalled, total: 100, reserve: PRESSURE_RESERVE },
        Gauge::swap(Budget::Swap, meminfo.get("SwapFree"), meminfo.get("SwapTotal")),
    ];
    if let Some(fill) = fill {
        let left = |used: f64, total: u64| ((1.0 - used) * total as f64) as u64;
        let data = if fill.exhausted { 0 } else { left(fill.data, fill.data_bytes) };
        let metadata = left(fill.metadata, fill.metadata_bytes);
        gauges.push(Gauge::swap(Budget::Disk, data, fill.data_bytes));
        gauges.push(Gauge::swap(Budget::DiskMetadata, metadata, fill.metadata_bytes));
    }
    gauges
}

/// The share of the last ten seconds in which every task that wanted to run waited for memory.
fn stalled(pressure: &str) -> Option<u64> {
    pressure.split_once("full avg10=")?.1.split_once('.')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(available_kb: u64, fill: Option<Fill>, stalled: u64) -> Vec<(Budget, Level)> {
        let meminfo = Counters::from(format!(
            "MemTotal: 1048576 kB\nMemAvailable: {available_kb} kB\nInactive(anon): 300000 kB\n"
        ));
        let all = gauges(&meminfo, fill, fill.is_some(), stalled);
        all.iter().map(|g| (g.budget, g.level())).filter(|g| g.1 != Level::Ample).collect()
    }

    fn fill(data: f64, metadata: f64, exhausted: bool) -> Option<Fill> {
        Some(Fill { data, metadata, exhausted, data_bytes: 100 * MIB, metadata_bytes: 4 * MIB })
    }

    #[test]
    fn resident_memory_counts_as_free_only_if_it_has_a_disk_to_go_to() {
        assert_eq!(levels(50_000, None, 0), [(Budget::Memory, Level::Short)]);
        assert_eq!(levels(50_000, fill(0.1, 0.1, false), 0), []);
    }

    #[test]
    fn a_pool_is_low_from_70_percent_and_short_from_85() {
        for (used, level) in [(0.71, Level::Low), (0.86, Level::Short), (0.93, Level::Spent)] {
            assert_eq!(levels(500_000, fill(used, 0.0, false), 0), [(Budget::Disk, level)]);
            assert_eq!(levels(500_000, fill(0.0, used, false), 0), [(Budget::DiskMetadata, level)]);
        }
        assert_eq!(levels(500_000, fill(0.0, 0.0, true), 0), [(Budget::Disk, Level::Spent)]);
    }

    #[test]
    fn pressure_counts_only_when_memory_is_short() {
        let pressure = "some avg10=99.00 avg60=1.00\nfull avg10=92.51 avg60=1.00\n";
        let (stalled, fill) = (stalled(pressure).unwrap(), fill(0.0, 0.0, false));
        assert_eq!(levels(500_000, fill, stalled), []);
        assert_eq!(levels(50_000, fill, stalled), [(Budget::Pressure, Level::Short)]);
    }
}
