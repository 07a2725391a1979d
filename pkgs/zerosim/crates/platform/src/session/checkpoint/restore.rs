//! Restores a target in a QEMU that waits for a migration, and then fetches its memory on demand.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use zerosim_model::checkpoint::Hardware;
use zerosim_model::protocol::Event;

use super::ram::Ram;
use super::{Machine, chunk};
use crate::qemu_args::target::DEVICES_FD;
use crate::session::link::Line;

const POLL: Duration = Duration::from_millis(5);
/// How many chunks are kept after they were fetched, for the sake of their other extents.
const KEPT_CHUNKS: usize = 64;

/// Which chunk of a checkpoint has which extents.
#[derive(Default)]
pub struct Index {
    /// The end of each range of extents, and its chunk, by the range's start.
    ranges: BTreeMap<u64, (u64, u32)>,
    chunks: u32,
}

impl Index {
    pub fn add_chunk(&mut self, extents: Vec<Range<u64>>) {
        self.ranges.extend(extents.into_iter().map(|all| (all.start, (all.end, self.chunks))));
        self.chunks += 1;
    }

    fn chunk_of(&self, extent: u64) -> Option<u32> {
        let (_, &(end, chunk)) = self.ranges.range(..=extent).next_back()?;
        (extent < end).then_some(chunk)
    }
}

/// Returns once the target runs. `failed` is called if it cannot go on after that.
pub fn run(
    machine: &Machine,
    saved: &Hardware,
    (index, line): (Index, Line),
    failed: impl FnOnce(anyhow::Error) + Send + 'static,
) -> Result<()> {
    let ours = machine.hardware()?.features;
    for (place, word) in &saved.features {
        let lacking = word & !ours.get(place).unwrap_or(&0);
        ensure!(
            lacking == 0,
            "this CPU lacks features that the saved target has: bits {lacking:#x} of CPUID {place}"
        );
    }

    // Loading the devices reads the target's memory.
    let ram = machine.ram()?;
    index.ranges.iter().try_for_each(|(&start, &(end, _))| ram.attach(&(start..end)))?;
    // The target waits for as long as `ram` is open, so our error comes before any of QEMU's.
    thread::spawn(move || supply(&ram, &index, &line).map_err(failed));

    machine.call("migrate-incoming", json!({ "uri": format!("file:/dev/fd/{DEVICES_FD}") }))?;
    loop {
        match machine.call("query-migrate", json!({}))?["status"].as_str() {
            Some("completed") => break,
            Some("failed") => bail!("QEMU cannot load the checkpoint's devices"),
            _ => thread::sleep(POLL),
        }
    }
    machine.call("cont", json!({})).map(drop)
}

fn supply(ram: &Ram, index: &Index, line: &Line) -> Result<()> {
    let (mut kept, mut buffer) = (VecDeque::<HashMap<u64, Vec<u8>>>::new(), Vec::new());
    while let Some(extent) = ram.wanted() {
        let damaged = || format!("the checkpoint's memory is damaged, at extent {extent}");
        let mut piece = kept.iter_mut().find_map(|pieces| pieces.remove(&extent));
        if piece.is_none() {
            let number = index.chunk_of(extent).with_context(damaged)?;
            let chunk = line.ask(Event::Memory(number)).context("cannot read the checkpoint")?;
            let mut pieces = chunk::unpack(&chunk, &mut buffer).with_context(damaged)?;
            piece = pieces.remove(&extent);
            kept.retain(|pieces| !pieces.is_empty());
            kept.push_front(pieces);
            kept.truncate(KEPT_CHUNKS);
        }
        ram.supply(extent, &piece.with_context(damaged)?).with_context(damaged)?;
    }
    Ok(())
}
