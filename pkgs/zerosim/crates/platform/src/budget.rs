//! Measures how much is left of each budget.

use std::os::fd::AsFd;
use std::{fs, io};

use zerosim_model::budget::{Budget, Gauge};
use zerosim_model::swap::Fill;
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::MIB;

use crate::swap;

const MIN_MEMORY_RESERVE: u64 = 64 * MIB;
const MAX_FILE_SYSTEM_RESERVE: u64 = 256 * MIB;
/// The percentage of swap that is kept in reserve. Writes that are under way when a target is
/// paused still have to land.
const SWAP_RESERVE: u64 = 15;
const PRESSURE_RESERVE: u64 = 10;

pub fn file_system(budget: Budget, file: impl AsFd) -> io::Result<Gauge> {
    let stat = rustix::fs::fstatvfs(file)?;
    let [free, total] = [stat.f_bavail, stat.f_blocks].map(|n| n.saturating_mul(stat.f_frsize));
    Ok(Gauge { budget, free, total, reserve: (total / 20).min(MAX_FILE_SYSTEM_RESERVE) })
}

fn swap_gauge(budget: Budget, free: u64, total: u64) -> Gauge {
    Gauge { budget, free, total, reserve: total * SWAP_RESERVE / 100 }
}

/// Measures the budgets that all targets of this platform share.
pub fn platform() -> io::Result<Vec<Gauge>> {
    let (meminfo, fill) = (Counters::meminfo()?, swap::fill());
    let stalled = fs::read_to_string("/proc/pressure/memory").ok().as_deref().and_then(stalled);
    // With no pool of ours, the machine's own swap may still be on a disk.
    let has_disk = fill.is_some() || swap::devices().first().is_some_and(|first| !first.is_ram());
    Ok(gauges(&meminfo, fill, has_disk, stalled.unwrap_or(0)))
}

fn gauges(meminfo: &Counters, fill: Option<Fill>, has_disk: bool, stalled: u64) -> Vec<Gauge> {
    let (total, available) = (meminfo.get("MemTotal"), meminfo.get("MemAvailable"));
    let reserve = MIN_MEMORY_RESERVE.max(total / 32);
    // Use the whole machine's figures, as no cgroup is charged for swap's arrays or zswap's slack.
    let evictable = meminfo.get("Active(anon)") + meminfo.get("Inactive(anon)");
    let free = available + if has_disk { evictable } else { 0 };
    // A target that waits for its own pages, with memory to spare, is only slow.
    let unstalled = if available < reserve { 100u64.saturating_sub(stalled) } else { 100 };

    let mut gauges = vec![
        Gauge { budget: Budget::Memory, free, total, reserve },
        Gauge { budget: Budget::Pressure, free: unstalled, total: 100, reserve: PRESSURE_RESERVE },
        swap_gauge(Budget::Swap, meminfo.get("SwapFree"), meminfo.get("SwapTotal")),
    ];
    if let Some(fill) = fill {
        let left = |used: f64, total: u64| ((1.0 - used) * total as f64) as u64;
        let data = if fill.exhausted { 0 } else { left(fill.data, fill.data_bytes) };
        let metadata = left(fill.metadata, fill.metadata_bytes);
        gauges.push(swap_gauge(Budget::Disk, data, fill.data_bytes));
        gauges.push(swap_gauge(Budget::DiskMetadata, metadata, fill.metadata_bytes));
    }
    gauges
}

/// Parses `/proc/pressure/memory` for the percentage of the last ten seconds in which every task
/// that wanted to run waited for memory.
fn stalled(pressure: &str) -> Option<u64> {
    pressure.split_once("full avg10=")?.1.split_once('.')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use zerosim_model::budget::Level;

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
