//! The `churn` workload: times N inserts, N/3 deletes and N/2 more inserts, with or without memory
//! being compacted meanwhile.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use zerosim_shared::tsc;

use super::{CHUNK, Client};
use crate::report::{Latencies, metric};
use crate::target;

const COMPACT: &str = "/proc/sys/vm/compact_memory";

pub fn run(bytes: usize, compaction: bool) -> Result<()> {
    let trigger = compaction.then(open_trigger).transpose()?;
    let n = first_inserts(bytes / CHUNK);

    super::serve(bytes, None, |_, client| {
        let mut latencies = Latencies::create("churn", "operation")?;
        let is_over = AtomicBool::new(false);
        let compactions = thread::scope(|scope| {
            let compactor = trigger.map(|trigger| scope.spawn(|| compact(trigger, &is_over)));
            let churned = churn(client, n, &mut latencies);
            is_over.store(true, Ordering::Relaxed);
            churned?;
            compactor.map_or(Ok(0), |thread| thread.join().expect("a panic aborts"))
        })?;
        let items = client.count_items()?;
        metric("filled_bytes", items * CHUNK as u64)?;
        latencies.finish()?;
        metric("inserts", n + n / 2)?;
        metric("deletes", n / 3)?;
        metric("items", items)?;
        metric("compactions", compactions)
    })
}

/// Returns the N that leaves at most `room` items. There are 7/6 N of them at the end.
fn first_inserts(room: usize) -> usize {
    room * 6 / 7
}

fn churn(client: &mut Client, n: usize, latencies: &mut Latencies) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    // Delete one key out of every three, which scatters the holes and needs no list of them.
    let deletes = (0..n / 3).map(|three| ("delete", 3 * three + rng.usize(..3)));
    let insert = |key| ("insert", key);

    for (operation, key) in (0..n).map(insert).chain(deletes).chain((n..n + n / 2).map(insert)) {
        let start = tsc::now();
        match operation {
            "delete" => client.delete(key)?,
            _ => ensure!(client.insert(key)?, "memcached is out of memory at insert {key}"),
        }
        latencies.record(format_args!("{operation}"), tsc::now().saturating_sub(start))?;
    }
    Ok(())
}

fn open_trigger() -> Result<File> {
    ensure!(target::is_here(), "compaction=on would stall this machine, so it needs a target");
    let file = File::options().write(true).open(COMPACT);
    file.with_context(|| format!("cannot open {COMPACT}: it needs root and CONFIG_COMPACTION"))
}

/// Compacts memory over and over until `is_over` is set, and returns the number of passes. Each
/// write to `trigger` returns once all memory has been compacted.
fn compact(trigger: File, is_over: &AtomicBool) -> Result<u64> {
    let mut passes = 0;
    while !is_over.load(Ordering::Relaxed) {
        // Linux ignores a number that is written at any other offset.
        trigger.write_all_at(b"1", 0).with_context(|| format!("cannot write {COMPACT}"))?;
        passes += 1;
    }
    Ok(passes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_at_the_end_just_fits() {
        for room in 4..1000 {
            let n = first_inserts(room);
            assert!((room - 2..=room).contains(&(n - n / 3 + n / 2)), "{room}");
        }
    }
}
