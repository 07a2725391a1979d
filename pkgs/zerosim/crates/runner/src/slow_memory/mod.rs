//! Chooses the performance counters and the NUMA nodes with which a platform is to slow memory.

mod events;
mod libconfig;
pub mod quartz;
mod tier;

use anyhow::{Result, ensure};
use zerosim_model::settings::Engine;
use zerosim_model::slow::counter::{Counter, Source};
use zerosim_model::slow::memory::{MemorySpec, SlowMemory};
use zerosim_model::spec::RunSpec;
use zerosim_platform::slow::MAX_EVENTS;

/// Plans the slow memory that `spec` asks for. Fails if this platform could not delay it.
pub fn plan(spec: MemorySpec, run: &RunSpec, engine: Engine) -> Result<SlowMemory> {
    let is_counted = spec.is_counted();
    let is_raw = |counter: &Counter| !matches!(counter.source, Source::Tracepoint(_));
    if is_counted && (run.slow_event.is_empty() || run.slow_event.iter().any(is_raw)) {
        ensure!(
            engine == Engine::Host,
            "it needs performance counters, and the {engine} engine has none; use an appliance"
        );
        ensure!(events::has_counters(), "this machine has no performance counters");
    }
    ensure!(
        spec.size.is_none() || engine == Engine::Host,
        "a slow tier needs two NUMA nodes, and an embedded platform has one; leave size out"
    );
    let tier = spec.size.map(|bytes| tier::place(bytes, run.pin.as_ref())).transpose()?;
    let counters = match &run.slow_event[..] {
        _ if !is_counted => Vec::new(),
        [] => events::of_this_cpu(tier.is_some())?,
        named => named.into(),
    };
    let counters = events::needed(counters, &spec)?;
    ensure!(
        counters.len() <= MAX_EVENTS,
        "it can count {MAX_EVENTS} events, with the cycles for stalls"
    );
    Ok(SlowMemory { spec, tier, counters })
}
