//! Takes memory and keeps it, to put something else under pressure.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use rustix::mm::{MlockFlags, mlock_with};
use zerosim_shared::size::Size;
use zerosim_shared::workload::Write;

use crate::report::{Steps, metric};
use crate::{memory, touch};

pub fn run(
    bytes: usize,
    write: Write,
    pin: bool,
    loop_for: Duration,
    hold: Duration,
) -> Result<()> {
    let mut steps = Steps::create("hog")?;
    let mut memory = populate(bytes, write, pin, &mut steps)?;
    // Report now, so that a script can wait for the first line before it starts the victim.
    steps.finish()?;

    let (start, mut passes) = (Instant::now(), 0_u64);
    while start.elapsed() < loop_for {
        touch::sweep(&mut memory, write, |_, _| Ok(()))?;
        passes += 1;
    }
    metric("passes", passes)?;
    thread::sleep(hold);
    Ok(())
}

pub fn populate(bytes: usize, write: Write, pin: bool, steps: &mut Steps) -> Result<MmapMut> {
    let mut memory = memory::map(bytes)?;
    if pin {
        // On fault, or this one call would do all the work that the steps are there to time.
        // SAFETY: the range is our own mapping, and locking does not change what it holds.
        unsafe { mlock_with(memory.as_mut_ptr().cast(), bytes, MlockFlags::ONFAULT) }
            .with_context(|| format!("cannot pin {}", Size(bytes as u64)))?;
    }
    touch::sweep(&mut memory, write, |bytes, cycles| steps.record(bytes, cycles))?;
    Ok(memory)
}
