//! The workloads that come with 0sim, and the tools by which any other command reports as they do.
//!
//! A workload runs in the target and times itself with the TSC. It prints `name: value` lines, and
//! writes them and its samples to the result directory. The tools are links to this one program.

mod boot;
mod cg;
mod clock;
mod hog;
mod locality;
mod matmul;
mod memcached;
mod memory;
mod mix;
mod quartz;
mod rdtsc;
mod redis;
mod report;
mod server;
mod stall;
mod target;
mod thp;
mod tools;
mod touch;
mod verify;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use zerosim_shared::workload::{NAMES, Workload};

use crate::memory::bytes_to_fill;

fn main() {
    let mut args = std::env::args_os();
    let program = args.next().unwrap_or_default();
    let name = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
    let args: Vec<_> = args.collect();
    let result = match &*name {
        "0sim-limit" => tools::limit(&args),
        "0sim-measure" => tools::measure(&args),
        "0sim-metric" => tools::metric(&args),
        "0sim-sample" => tools::sample(&args),
        _ => run(&args),
    };
    if let Err(error) = result {
        eprintln!("{name}: {error:#}");
        std::process::exit(if error.is::<server::Killed>() { 137 } else { 1 });
    }
}

fn run(args: &[OsString]) -> Result<()> {
    let workload = match tools::texts(args)?[..] {
        [spec] if !spec.starts_with('-') => spec.parse()?,
        _ => bail!("usage: 0sim-workload NAME[:KEY=VALUE,...], of {}", NAMES.join(", ")),
    };
    let _phase = target::begin_measuring();
    match workload {
        Workload::Boot => boot::run(),
        Workload::Cg { size } => cg::run(bytes_to_fill(size)?),
        Workload::Churn { size, compaction } => memcached::churn(bytes_to_fill(size)?, compaction),
        Workload::Hog { size, write, pin, loop_for, hold } => {
            hog::run(bytes_to_fill(size)?, write, pin, loop_for, hold)
        }
        Workload::Locality { size, threads, samples } => locality::run(size, threads, samples),
        Workload::Lock { size, threads, inside, outside, turns } => {
            quartz::lock(size, threads, inside, outside, turns)
        }
        Workload::Matmul { size } => matmul::run(bytes_to_fill(size)?),
        Workload::Memcached { size, full } => memcached::fill(bytes_to_fill(size)?, full),
        Workload::Memlat { size, chains, samples } => quartz::memlat(size, chains, samples),
        Workload::Mix { size, snapshot, rounds } => {
            mix::run(bytes_to_fill(size)?, snapshot, rounds)
        }
        Workload::Rdtsc { samples, across } => rdtsc::run(samples, across),
        Workload::Redis { size, snapshot } => redis::run(bytes_to_fill(size)?, snapshot),
        Workload::Stall => stall::run(),
        Workload::Stream { size } => quartz::stream(size),
        Workload::Thp { size, passes } => thp::run(bytes_to_fill(size)?, passes),
        Workload::Touch { size, write } => touch::run(bytes_to_fill(size)?, write),
        Workload::Verify { size, seed, data } => verify::run(bytes_to_fill(size)?, seed, data),
    }
}
