//! Meters slow memory: puts a price on each counted event, and reads what the clock has charged.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use zerosim_model::slow::counter::{Role, Source};
use zerosim_model::slow::memory::{Charged, SlowMemory};

use super::device::{Charges, Counts, Delays, Event};
use super::latency;
use crate::clock::TargetClock;

const PERF_TYPE_HARDWARE: u32 = 0;
const PERF_TYPE_TRACEPOINT: u32 = 2;
const PERF_TYPE_RAW: u32 = 4;
const PERF_COUNT_HW_CPU_CYCLES: u64 = 0;

/// The ratio of memory's latency to the L3 cache's. The value is Quartz's.
const W: u32 = 7;
const LINE_BYTES: u64 = 64;

/// The real latency of a load from the tier that is to be slow, and from the fast one.
#[derive(Clone, Copy)]
struct Real {
    slow: Duration,
    fast: Duration,
}

pub struct Meter {
    roles: Vec<Role>,
    dram: Duration,
}

impl Meter {
    pub fn new(slow: &SlowMemory, delays: &mut Delays) -> Result<Self> {
        let real = Real::find(slow)?;
        for (event, counter) in delays.events.iter_mut().zip(&slow.counters) {
            let (kind, config) = resolve(&counter.source)?;
            *event = Event { kind, config, ..price(counter.role, slow, real)? };
        }
        delays.nr_events = slow.counters.len() as u32;
        delays.min_epoch_ns = slow.spec.min_epoch.as_nanos() as u64;
        delays.max_epoch_ns = slow.spec.max_epoch.as_nanos() as u64;
        Ok(Self { roles: slow.counters.iter().map(|c| c.role).collect(), dram: real.slow })
    }

    /// Reads what the clock has charged so far. Fails once any event has gone uncharged.
    pub fn read(&self, clock: &TargetClock) -> Result<Charged> {
        let Charges { charged_ns, epochs, error, counts, .. } = Charges::read(clock)?;
        let error = (error != 0).then(|| io::Error::from_raw_os_error(error));
        error.map_or(Ok(()), Err).context("slow memory has lost a performance counter")?;
        let mut events = BTreeMap::new();
        self.roles.iter().zip(counts).for_each(|(&role, n)| *events.entry(role).or_default() += n);
        let charged_s = charged_ns as f64 / 1e9;
        Ok(Charged { dram_s: self.dram.as_secs_f64(), charged_s, epochs, events })
    }
}

impl Real {
    fn find(SlowMemory { spec, tier, counters }: &SlowMemory) -> Result<Self> {
        let is_load =
            |role| counters.iter().any(|c| c.role == role && matches!(c.source, Source::Raw(_)));
        let measure = |role, node| match is_load(role) && spec.read.is_some() {
            true => latency::measure(tier.as_ref().map(|tier| &tier.cpus), node),
            false => Ok(Duration::ZERO),
        };
        let [slow_node, fast_node] = [tier.as_ref().map(|t| t.slow), tier.as_ref().map(|t| t.fast)];
        let slow = spec.dram.map_or_else(|| measure(Role::Misses, slow_node), Ok)?;
        Ok(Self { slow, fast: if tier.is_some() { measure(Role::Fast, fast_node)? } else { slow } })
    }
}

fn resolve(source: &Source) -> Result<(u32, u64)> {
    Ok(match source {
        Source::Raw(config) => (PERF_TYPE_RAW, *config),
        Source::Cycles => (PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
        Source::Tracepoint(folder) => {
            let path = format!("/sys/kernel/tracing/events/{folder}/id");
            let id = fs::read_to_string(&path).with_context(|| {
                format!("slow memory needs a tracepoint, and the platform cannot read {path}")
            });
            (PERF_TYPE_TRACEPOINT, id?.trim().parse()?)
        }
    })
}

fn price(role: Role, SlowMemory { spec, counters, .. }: &SlowMemory, real: Real) -> Result<Event> {
    let ps = |time: Duration| (time.as_nanos() * 1000).try_into().unwrap_or(u32::MAX);
    let has_fills = counters.iter().any(|counter| counter.role == Role::Fills);
    let line = |rate: u64| ((LINE_BYTES * 1_000_000_000_000 + rate / 2) / rate) as u32;
    let mut event = Event::default();
    match role {
        Role::Misses => {
            let read = spec.read.unwrap_or(real.slow);
            ensure!(
                read >= real.slow,
                "read={read:?} is faster than the platform's own memory, of {:?}",
                real.slow
            );
            (event.real_ps, event.extra_ps) = (ps(real.slow), ps(read - real.slow));
            event.transfer_ps = spec.bytes_per_s.filter(|_| !has_fills).map_or(0, line);
        }
        Role::Fast => event.real_ps = ps(real.fast),
        Role::Hits => event.real_ps = ps(real.fast) / W,
        Role::Fills => event.transfer_ps = spec.bytes_per_s.map_or(0, line),
        Role::Stalls => event.counts = Counts::Stalls,
        Role::Cycles => event.counts = Counts::Cycles,
    }
    Ok(event)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prices(spec: &str, role: Role) -> Result<[u32; 3]> {
        let slow = SlowMemory { spec: spec.parse()?, tier: None, counters: Vec::new() };
        let [slow_ns, fast] = [140, 70].map(Duration::from_nanos);
        let event = price(role, &slow, Real { slow: slow_ns, fast })?;
        Ok([event.real_ps, event.extra_ps, event.transfer_ps])
    }

    #[test]
    fn a_miss_is_charged_only_what_the_platforms_memory_does_not_take() {
        let spec = "read=500ns,bandwidth=1G";
        assert_eq!(prices(spec, Role::Misses).unwrap(), [140_000, 360_000, 59_605]);
        assert_eq!(prices(spec, Role::Fast).unwrap(), [70_000, 0, 0]);
        assert_eq!(prices(spec, Role::Hits).unwrap(), [10_000, 0, 0]);
        let error = prices("read=100ns", Role::Misses).unwrap_err();
        assert_eq!(
            error.to_string(),
            "read=100ns is faster than the platform's own memory, of 140ns"
        );
    }
}
