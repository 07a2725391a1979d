//! The `mix` workload: runs redis, matmul and a pinned hog at once, with a third of the memory
//! each.
//!
//! Their pages interleave as all three grow. matmul frees its share after each round and starts
//! again, which leaves holes among the pages of the other two.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;
use zerosim_shared::workload::{Snapshot, Write};

use crate::redis::Redis;
use crate::report::{Steps, metric};
use crate::{hog, matmul, memory};

pub fn run(bytes: usize, snapshot: Snapshot, least_rounds: u32) -> Result<()> {
    let third = memory::whole_extents(bytes / 3);
    let (mut hog_steps, mut matmul_steps) = (Steps::create("hog")?, Steps::create("matmul")?);
    // redis and the hog keep their memory until matmul's last round is over.
    let mut redis = Redis::start()?;
    let is_filled = AtomicBool::new(false);

    let (filled, pinned, rounds) = thread::scope(|scope| {
        let hog = scope.spawn(|| hog::populate(third, Write::Zeros, true, &mut hog_steps));
        let matmul = scope.spawn(|| -> Result<u32> {
            let mut rounds = 0;
            while rounds < least_rounds || !is_filled.load(Ordering::Relaxed) {
                matmul::round(third, &mut matmul_steps)?;
                rounds += 1;
            }
            Ok(rounds)
        });
        let filled = redis.fill(third, snapshot);
        is_filled.store(true, Ordering::Relaxed);
        (filled, hog.join().expect("a panic aborts"), matmul.join().expect("a panic aborts"))
    });
    filled?;
    pinned?;
    metric("matmul_rounds", rounds?)?;
    matmul_steps.finish_as("matmul")?;
    hog_steps.finish_as("hog")
}
