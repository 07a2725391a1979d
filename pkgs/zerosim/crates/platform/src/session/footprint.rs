//! Measures how much of its RAM a platform could not do without.
//!
//! `MemAvailable` will not do for that. It misses the free pages on each CPU's own lists, which
//! come to an eighth of RAM when memory moves fast, and takes zswap's trees for reclaimable.

use std::{fs, io};

use zerosim_shared::procfs::Counters;
use zerosim_shared::size::PAGE;

const ANON: [&str; 2] = ["Active(anon)", "Inactive(anon)"];

/// Returns how many of `total` bytes are neither free nor a copy of something on a disk.
pub fn held(total: u64, meminfo: &Counters, vmstat: &Counters) -> io::Result<u64> {
    let zoneinfo = fs::read_to_string("/proc/zoneinfo")?;
    Ok(total.saturating_sub(spare(meminfo, vmstat, &zoneinfo)))
}

/// Returns the part of [`held`] that is uncompressed anonymous memory: mostly the targets' windows.
pub fn resident(meminfo: &Counters, vmstat: &Counters) -> u64 {
    sum(meminfo, &ANON).saturating_sub(written(meminfo, vmstat))
}

fn sum(meminfo: &Counters, names: &[&str]) -> u64 {
    names.iter().map(|name| meminfo.get(name)).sum()
}

/// Estimates the bytes in the swap cache that are already on disk. `SwapCached` alone is too high,
/// since a page also stays there if there is no disk to take it.
fn written(meminfo: &Counters, vmstat: &Counters) -> u64 {
    let unmapped = sum(meminfo, &ANON).saturating_sub(sum(meminfo, &["AnonPages", "Shmem"]));
    unmapped.min(meminfo.get("SwapCached")).min(vmstat.get("pswpout") * PAGE)
}

fn spare(meminfo: &Counters, vmstat: &Counters, zoneinfo: &str) -> u64 {
    let count = |line: &str| line.trim_start().strip_prefix("count:")?.trim().parse::<u64>().ok();
    let per_cpu = zoneinfo.lines().filter_map(count).sum::<u64>() * PAGE;
    sum(meminfo, &["MemFree", "Active(file)", "Inactive(file)"])
        + per_cpu
        + written(meminfo, vmstat)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_swap_cache_is_spare_only_as_far_as_it_was_written() {
        let meminfo = Counters::from(String::from(
            "MemFree: 1000 kB\nSwapCached: 500 kB\nInactive(anon): 900 kB\nActive(file): 20 kB\n\
             AnonPages: 490 kB\nShmem: 10 kB\nSReclaimable: 7000 kB\n",
        ));
        let zoneinfo = "  pagesets\n    cpu: 0\n   count: 2\n   high:  90\n    cpu: 1\n count: 1\n";
        for (written_pages, kb) in [(0, 1032), (25, 1132), (5000, 1432)] {
            let vmstat = Counters::from(format!("pswpout {written_pages}\n"));
            assert_eq!(spare(&meminfo, &vmstat, zoneinfo), kb << 10);
            assert_eq!(resident(&meminfo, &vmstat), (900 + 1032 - kb) << 10);
        }
    }
}
