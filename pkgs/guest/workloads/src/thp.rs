//! The `thp` workload, which gains all it can from huge pages: a fill, and then reads that each
//! miss the TLB.

use anyhow::Result;
use zerosim_shared::tsc::{self, Rate};
use zerosim_shared::workload::Write;

use crate::memory::{self, EXTENT, PAGE};
use crate::report::{Steps, metric};
use crate::touch;

pub fn run(bytes: usize, passes: u32) -> Result<()> {
    let mut steps = Steps::create("thp")?;
    let mut memory = memory::map(bytes)?;
    touch::sweep(&mut memory, Write::Counter, |bytes, cycles| steps.record(bytes, cycles))?;

    // Step across the extents, so that no two reads in a row share a page table.
    let start = tsc::now();
    for offset in (0..passes).flat_map(|_| (0..EXTENT).step_by(PAGE)) {
        for extent in memory.chunks_exact(EXTENT) {
            // SAFETY: it is a reference to a byte.
            unsafe { std::ptr::read_volatile(&extent[offset]) };
        }
    }
    let cycles = tsc::now() - start;
    metric("read_ns", Rate::measure().ns(cycles))?;
    steps.finish()
}
