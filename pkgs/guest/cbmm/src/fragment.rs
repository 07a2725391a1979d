//! Fragments memory, so that no huge page is free. Memory is filled, and all but a few scattered
//! pages are freed. Those can be moved, so compaction succeeds, at a price.

use std::ffi::OsString;

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::{MIB, PAGE};

use crate::{child, output};

/// One page is kept in each stretch of this many bytes.
const STRIDE: usize = 64 * PAGE as usize;

pub fn run(percent: u8, argv: &[OsString]) -> Result<u8> {
    let meminfo = Counters::meminfo()?;
    let free = meminfo.get("MemFree").min(meminfo.get("MemAvailable"));
    // Leave room for the page tables, which take a 512th of the memory.
    let bytes = free.saturating_sub(free / 256 + 8 * MIB) / 100 * u64::from(percent);
    let bytes = bytes as usize / STRIDE * STRIDE;
    let _held = scatter(bytes).context("cannot fragment memory")?;
    output::metrics([("fragmented_bytes", bytes as u64)])?;
    child::run(argv)
}

fn scatter(bytes: usize) -> Result<MmapMut> {
    let mut memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    memory.advise(Advice::NoHugePage)?;
    memory.advise(Advice::DontFork)?;
    memory.advise(Advice::PopulateWrite)?;
    let page = PAGE as usize;
    for start in (0..bytes).step_by(STRIDE) {
        // Make the page non-zero, since Linux may drop a page of zeros rather than move it.
        memory[start] = 1;
        // SAFETY: nothing refers to these pages.
        unsafe {
            memory.unchecked_advise_range(UncheckedAdvice::DontNeed, start + page, STRIDE - page)
        }?;
    }
    Ok(memory)
}
