//! The `touch` workload: times one write to each page of a fresh mapping.

use anyhow::Result;
use memmap2::MmapMut;
use zerosim_shared::tsc;
use zerosim_shared::workload::Write;

use crate::memory::{self, PAGE};
use crate::report::Steps;

pub fn run(bytes: usize, write: Write) -> Result<()> {
    let mut steps = Steps::create("touch")?;
    let mut memory = memory::map(bytes)?;
    sweep(&mut memory, write, |bytes, cycles| steps.record(bytes, cycles))?;
    steps.finish()
}

/// Writes to each page of `memory` in steps, and tells `record` the bytes and the cycles of each
/// step.
pub fn sweep(
    memory: &mut MmapMut,
    write: Write,
    mut record: impl FnMut(usize, u64) -> Result<()>,
) -> Result<()> {
    let step = memory::step_of(memory.len());
    let increment = u64::from(write == Write::Counter);
    let mut value = 0;

    for step in memory.chunks_mut(step) {
        let start = tsc::now();
        for page in step.chunks_exact_mut(PAGE) {
            value += increment;
            // SAFETY: a page is aligned and has room for the word.
            unsafe { page.as_mut_ptr().cast::<u64>().write_volatile(value) };
        }
        record(step.len(), tsc::now().saturating_sub(start))?;
    }
    Ok(())
}
