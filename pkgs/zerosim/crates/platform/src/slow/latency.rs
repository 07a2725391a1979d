//! Measures what a load from this machine's memory takes.

use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};
use zerosim_shared::chain::Chains;
use zerosim_shared::numa;
use zerosim_sys::cpus::Cpus;

/// The size of the buffer. Each of its cache lines is read once, long after it was written and
/// flushed.
const BYTES: usize = 256 << 20;
const LOADS: u32 = 1 << 18;
const TRIES: u32 = 5;

/// Measures the latency of a load, from `cpus` and to the memory of `node` if those are given.
pub fn measure(cpus: Option<&Cpus>, node: Option<u32>) -> Result<Duration> {
    let chase = || -> io::Result<_> {
        cpus.map_or(Ok(()), Cpus::confine_this_thread)?;
        let mut memory = MmapMut::map_anon(BYTES)?;
        let _ = memory.advise(Advice::HugePage);
        node.map_or(Ok(()), |node| numa::bind(&mut memory, node))?;
        let mut chain = Chains::lay(&mut memory, 1);
        chain.flush();
        let time = |_| {
            let start = Instant::now();
            chain.follow(LOADS as usize);
            start.elapsed() / LOADS
        };
        Ok((0..TRIES).map(time).min().unwrap_or_default())
    };
    let measured = thread::scope(|scope| scope.spawn(chase).join().expect("a panic aborts"));
    measured.context("cannot measure the platform's memory; give dram")
}
