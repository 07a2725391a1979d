//! The three kinds of work that Quartz was validated with: loads that wait for each other, a stream,
//! and such loads under a lock. Each uses the slow tier, if the target has one.

use std::sync::{Barrier, Mutex, PoisonError};
use std::{io, thread};

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};
use zerosim_shared::chain::Chains;
use zerosim_shared::numa;
use zerosim_shared::size::{GIB, Size};
use zerosim_shared::tsc::{self, Rate};

use crate::memory;
use crate::report::{Latencies, metric};

/// The default size of the memory, which is far more than a cache holds. It is no larger, since
/// laying a chain takes a random access for each line.
const DEFAULT_SPAN: usize = GIB as usize;
const STEPS_PER_SAMPLE: usize = 10_000;
const STREAM_PASSES: usize = 10;

fn slow_memory(size: Option<Size>) -> Result<MmapMut> {
    let span = memory::bytes_to_fill(size)?;
    let mut mapping = memory::map(if size.is_some() { span } else { span.min(DEFAULT_SPAN) })?;
    // Ask for huge pages, so that misses of the TLB add little.
    let _ = mapping.advise(Advice::HugePage);
    if let Ok(node) = std::env::var("ZEROSIM_SLOW_NODE") {
        let bound =
            node.parse().map_err(io::Error::other).and_then(|n| numa::bind(&mut mapping, n));
        bound.with_context(|| format!("cannot take memory from node {node}"))?;
    }
    metric("span_bytes", mapping.len()).map(|()| mapping)
}

fn timed(work: impl FnOnce()) -> u64 {
    let start = tsc::now();
    work();
    tsc::now() - start
}

pub fn memlat(size: Option<Size>, chains: u32, samples: u32) -> Result<()> {
    let mut memory = slow_memory(size)?;
    let mut chains = Chains::lay(&mut memory, chains as usize);
    let mut latencies = Latencies::create("memlat", "steps")?;
    for _ in 0..samples {
        let cycles = timed(|| chains.follow(STEPS_PER_SAMPLE));
        latencies.record_mean(
            format_args!("{STEPS_PER_SAMPLE}"),
            cycles,
            STEPS_PER_SAMPLE as u64,
        )?;
    }
    latencies.finish()
}

/// Measures the bandwidth of sequential reads. It does not time writes, as a bandwidth is set only
/// for reads.
pub fn stream(size: Option<Size>) -> Result<()> {
    let mut memory = slow_memory(size)?;
    // Write the memory first, or every page would be the one page of zeros.
    memory.fill(1);
    // SAFETY: any bytes are a u64.
    let (_, words, _) = unsafe { memory.align_to::<u64>() };
    let (mut latencies, mut total) = (Latencies::create("stream", "read_bytes")?, 0);
    for _ in 0..STREAM_PASSES {
        let sum = || std::hint::black_box(words).iter().fold(0, |sum, word| sum ^ word);
        let cycles = timed(|| _ = std::hint::black_box(sum()));
        latencies.record(format_args!("{}", memory.len()), cycles)?;
        total += cycles;
    }
    let bytes = (STREAM_PASSES * memory.len()) as u128;
    metric("bytes_per_s", bytes * 1_000_000_000 / u128::from(Rate::measure().ns(total).max(1)))?;
    latencies.finish()
}

/// Times threads that share a lock. In each turn, a thread follows its chain for `inside` steps
/// with the lock, and for `outside` steps without.
pub fn lock(size: Option<Size>, threads: u32, inside: u32, outside: u32, turns: u32) -> Result<()> {
    let mut memory = slow_memory(size)?;
    let share = memory.len() / threads as usize / 64 * 64;
    // The shares are rounded down, and what is left over may hold more of them.
    let parts = memory.chunks_exact_mut(share).take(threads as usize);
    let chains: Vec<_> = parts.map(|part| Chains::lay(part, 1)).collect();
    let (lock, ready) = (&Mutex::new(()), &Barrier::new(chains.len()));
    let work = move |mut chain: Chains| {
        ready.wait();
        for _ in 0..turns {
            let held = lock.lock().unwrap_or_else(PoisonError::into_inner);
            chain.follow(inside as usize);
            drop(held);
            chain.follow(outside as usize);
        }
    };
    let rate = Rate::measure();
    let cycles = timed(|| {
        thread::scope(|scope| chains.into_iter().for_each(|c| drop(scope.spawn(move || work(c)))))
    });
    metric("turns", u64::from(turns) * u64::from(threads))?;
    metric("elapsed_ns", rate.ns(cycles))
}
