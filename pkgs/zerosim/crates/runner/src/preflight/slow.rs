//! Refuses slow memory and disks wherever they would not be slow.

use zerosim_model::limits::{self, Limit};
use zerosim_model::settings::{Clock, Engine};
use zerosim_model::slow::memory::{MemorySpec, SlowMemory};
use zerosim_model::spec::RunSpec;
use zerosim_platform::qemu_args::numa;
use zerosim_sys::files::BadFile;

use super::Capacity;
use super::error::{PreflightError, SpecError};
use crate::slow_memory::{self, quartz};

/// Returns the slow memory that `--slow-memory` or `--quartz` asks for, and any notes on Quartz's
/// file.
fn asked(spec: &RunSpec) -> Result<(Option<MemorySpec>, Vec<String>), BadFile> {
    let Some(path) = &spec.quartz else { return Ok((spec.slow_memory.clone(), Vec::new())) };
    let (slow, notes) = quartz::read(path).map_err(|e| BadFile::new(path.clone(), e))?;
    Ok((Some(slow), notes.iter().map(|note| format!("{}: {note}", path.display())).collect()))
}

pub fn check_quartz(spec: &RunSpec) -> Result<(), SpecError> {
    Ok(asked(spec).map(drop)?)
}

pub fn check_clock(spec: &RunSpec) -> Result<(), SpecError> {
    if (spec.slow_memory.is_some() || spec.quartz.is_some() || spec.slow_disk.is_some())
        && (spec.clock == Clock::Host || spec.ground_truth)
    {
        return Err(SpecError::NeedsVirtualClock("slow memory or a slow disk"));
    }
    Ok(())
}

pub fn check_tier(spec: &RunSpec, capacity: Capacity) -> Result<(), SpecError> {
    let Some(size) = spec.slow_memory.as_ref().and_then(|slow| slow.size) else { return Ok(()) };
    if spec.nodes > 1 {
        return Err(SpecError::TierWithNodes);
    }
    let (memory, node) = (capacity.most_memory(), numa::capacity(1));
    let room =
        Limit::new(memory.saturating_sub(limits::MIN_TARGET), "it is part of the target's RAM");
    let one_node = || Limit::new(node, "a node holds no more");
    room.tighter(one_node()).check_size("a slow tier", size, limits::MIN_NODE)?;
    let fast = capacity.memory.map_or(0, |memory| memory - size);
    Ok(one_node().check_size("a fast tier", fast, 0)?)
}

pub fn memory(
    spec: &RunSpec,
    engine: Engine,
) -> Result<(Option<SlowMemory>, Vec<String>), PreflightError> {
    let (slow, notes) = asked(spec)?;
    let slow = slow.map(|slow| slow_memory::plan(slow, spec, engine)).transpose();
    Ok((slow.map_err(PreflightError::SlowMemory)?, notes))
}
