//! One write to each page of a fresh mapping.

use anyhow::Result;
use zerosim_shared::tsc;
use zerosim_shared::workload::Write;

use crate::report::Steps;
use crate::{EXTENT, PAGE};

const MAX_STEPS: usize = 1 << 16;

pub fn run(bytes: usize, write: Write) -> Result<()> {
    let mut steps = Steps::create("touch")?;
    let mut memory = crate::map(bytes)?;
    let increment = u64::from(write == Write::Counter);
    let mut value = 0;

    for step in memory.chunks_mut(bytes.div_ceil(MAX_STEPS).next_multiple_of(EXTENT)) {
        let start = tsc::now();
        for page in step.chunks_exact_mut(PAGE) {
            value += increment;
            // SAFETY: a page is aligned and has room for the word.
            unsafe { page.as_mut_ptr().cast::<u64>().write_volatile(value) };
        }
        steps.record(step.len(), tsc::now().saturating_sub(start))?;
    }
    steps.finish()
}
