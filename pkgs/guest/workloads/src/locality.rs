//! Times single writes: first cycling over a few pages, then at random over many.
//!
//! The first kind should cost what it does on hardware. The second misses the caches and the TLB,
//! and faults in both the target and the platform.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;

use anyhow::{Context, Result};
use fastrand::Rng;
use memmap2::MmapMut;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use zerosim_shared::size::{GIB, Size};
use zerosim_shared::tsc::{self, Rate};

use crate::clock::Anchor;
use crate::memory::{self, PAGE};
use crate::report::{self, Samples, metric};

const LOCAL_PAGES: usize = 8;
const DEFAULT_SPAN: usize = 4 * GIB as usize;
/// How many samples all threads together take in one burst. Samples are written out between bursts,
/// while no thread is measuring.
const BURST: usize = 1 << 18;

/// The TSC before a write, and after it.
type Pair = (u64, u64);

struct Team {
    /// The CPU of each thread.
    cpus: Vec<usize>,
    samples: usize,
    rate: Rate,
}

pub fn run(size: Option<Size>, threads: u32, samples: u32) -> Result<()> {
    let span = memory::bytes_to_fill(size)?;
    let span = if size.is_some() { span } else { span.min(DEFAULT_SPAN) };
    let allowed = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let cpus = cpus.cycle().take(threads as usize).collect();
    let team = Team { cpus, samples: samples as usize, rate: Rate::measure() };
    metric("samples", u64::from(samples) * u64::from(threads))?;
    metric("span_bytes", span)?;
    metric("tsc_khz", team.rate.khz())?;

    let mut own = memory::map(team.cpus.len() * LOCAL_PAGES * PAGE)?;
    own.fill(0);
    let own = shared(&mut own);
    team.measure("local", |thread, n| &own[(thread * LOCAL_PAGES + n % LOCAL_PAGES) * PAGE])?;

    let mut all = memory::map(span)?;
    let all = shared(&mut all);
    team.measure("nonlocal", |thread, n| {
        &all[Rng::with_seed(((thread << 32) | n) as u64).usize(..span)]
    })
}

fn shared(mapping: &mut MmapMut) -> &[AtomicU8] {
    // SAFETY: an AtomicU8 is laid out as a u8, and nothing else can reach these while we do.
    unsafe { mapping.align_to_mut() }.1
}

impl Team {
    /// Times the writes and reports them under `name`. `place(thread, n)` gives the byte for a
    /// thread's `n`th write.
    fn measure<'a>(
        &self,
        name: &str,
        place: impl Fn(usize, usize) -> &'a AtomicU8 + Sync,
    ) -> Result<()> {
        let mut csv = Samples::create(name, "latency_cycles,latency_ns")?;
        let mut latencies = report::histogram();
        let each = BURST / self.cpus.len();

        for first in (0..self.samples).step_by(each) {
            let anchor = Anchor::new(self.rate);
            let count = each.min(self.samples - first);
            for (before, after) in self.burst(count, |thread, n| place(thread, first + n))? {
                let cycles = after.saturating_sub(before);
                let ns = self.rate.ns(cycles);
                latencies.saturating_record(ns);
                csv.add(format_args!("{cycles},{ns}"), anchor.ns_at(after))?;
            }
        }
        csv.flush()?;
        report::percentiles(&format!("{name}_latency_ns"), &latencies)
    }

    /// Has each thread make `count` writes, and returns their samples in order of time.
    fn burst<'a>(
        &self,
        count: usize,
        place: impl Fn(usize, usize) -> &'a AtomicU8 + Sync,
    ) -> Result<Vec<Pair>> {
        // Fill the buffer with ones and not zeros, so that its own pages are faulted in now.
        let mut pairs = vec![(1, 1); count * self.cpus.len()];
        let ready = Barrier::new(self.cpus.len());
        let work = |thread: usize, pairs: &mut [Pair]| {
            // Pin each thread, since a burst is over before the scheduler would have spread them.
            let mut cpu = CpuSet::new();
            cpu.set(self.cpus[thread]);
            let pinned = sched_setaffinity(None, &cpu);
            ready.wait();
            for (n, pair) in pairs.iter_mut().enumerate() {
                let byte = std::hint::black_box(place(thread, n));
                let before = tsc::now();
                byte.store(0, Ordering::Relaxed);
                *pair = (before, tsc::now());
            }
            pinned.context("cannot keep a thread on its CPU")
        };
        thread::scope(|scope| {
            let shares = pairs.chunks_mut(count).enumerate();
            let threads: Vec<_> = shares.map(|(n, p)| scope.spawn(move || work(n, p))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a panic aborts"))
        })?;
        pairs.sort_unstable_by_key(|&(_, after)| after);
        Ok(pairs)
    }
}
