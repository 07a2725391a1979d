//! Decides how much memory a workload takes, and maps it.

use anyhow::{Context, Result};
use memmap2::{MmapMut, MmapOptions};
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::{MIB, Size};

pub const PAGE: usize = 4096;
/// The span of a huge page.
pub const EXTENT: usize = 2 * MIB as usize;
const MAX_STEPS: usize = 1 << 16;

/// Returns how much memory to fill, in whole extents. The default is nearly all that is available,
/// which leaves room for page tables and the workload itself.
pub fn bytes_to_fill(size: Option<Size>) -> Result<usize> {
    let available = Counters::meminfo()?.get("MemAvailable");
    let default = available.saturating_sub(available / 20 + 32 * MIB);
    Ok(whole_extents(size.map_or(default, |size| size.0) as usize))
}

/// Rounds down to whole extents, but to at least one.
pub fn whole_extents(bytes: usize) -> usize {
    (bytes / EXTENT).max(1) * EXTENT
}

/// Returns how many bytes make one sample, when `bytes` are filled in all.
pub fn step_of(bytes: usize) -> usize {
    bytes.div_ceil(MAX_STEPS).next_multiple_of(EXTENT)
}

pub fn map(bytes: usize) -> Result<MmapMut> {
    let mapping = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
    mapping.with_context(|| format!("cannot map {}", Size(bytes as u64)))
}
