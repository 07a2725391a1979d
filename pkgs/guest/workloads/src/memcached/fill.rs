//! The `memcached` workload: inserts items until the memory is filled, or the server has run out.

use anyhow::{Result, ensure};
use zerosim_shared::tsc;
use zerosim_shared::workload::Full;

use super::map_limit::MapLimit;
use super::{CHUNK, Client};
use crate::report::{Steps, metric};

const INSERTS_PER_STEP: usize = 100;

pub fn run(bytes: usize, full: Full) -> Result<()> {
    let mut limit = MapLimit::read()?;
    super::serve(bytes, limit.server_set_up(), |server, client| {
        let mut steps = Steps::create("memcached")?;
        let (wanted, at_start) = (bytes / CHUNK, server.mappings()?);
        limit.make_even(at_start)?;
        let inserts = insert(client, wanted, &mut steps)?;
        let (at_end, limit) = (server.mappings()?, limit.get());
        steps.finish()?;
        metric("inserts", inserts)?;
        metric("out_of_memory", u8::from(inserts < wanted))?;
        metric("mappings_start", at_start)?;
        metric("mappings_end", at_end)?;
        metric("mappings_limit", limit)?;
        ensure!(
            inserts == wanted || full == Full::Stop,
            "memcached is out of memory at insert {inserts} of {wanted}, with {at_end} mappings \
             where vm.max_map_count is {limit}; full=stop accepts that"
        );
        metric("items", client.count_items()?)
    })
}

/// Inserts up to `wanted` items in timed steps, and returns how many were stored.
fn insert(client: &mut Client, wanted: usize, steps: &mut Steps) -> Result<usize> {
    for first in (0..wanted).step_by(INSERTS_PER_STEP) {
        let (mut key, end) = (first, wanted.min(first + INSERTS_PER_STEP));
        let start = tsc::now();
        while key < end && client.insert(key)? {
            key += 1;
        }
        if key > first {
            steps.record((key - first) * CHUNK, tsc::now().saturating_sub(start))?;
        }
        if key < end {
            return Ok(key);
        }
    }
    Ok(wanted)
}
