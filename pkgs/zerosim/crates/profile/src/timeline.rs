//! Adds up samples by stack and by time, in bounded memory however long a run is.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile, Timestamp,
};
use indexmap::IndexSet;

use crate::folded::Folded;
use crate::frame::{KERNEL, TOO_MANY};

/// Beyond either of these, a new stack is cut down to its innermost frames. Beyond a quarter more,
/// it has only its phase.
const MAX_STACKS: usize = 160_000;
const MAX_TEXT: usize = 64 << 20;
const MAX_CELLS: usize = 400_000;

pub struct Timeline {
    interval: Duration,
    stacks: IndexSet<String>,
    text: usize,
    /// The nanoseconds of each stack in each span of time.
    cells: BTreeMap<(u64, usize), u64>,
    /// The length of a span. It doubles whenever there are too many cells.
    span_ns: u64,
}

impl Timeline {
    pub fn new(interval: Duration) -> Self {
        let span_ns = interval.as_nanos() as u64;
        Self { interval, stacks: IndexSet::new(), text: 0, cells: BTreeMap::new(), span_ns }
    }

    /// `frames` are from the outermost, which is the phase.
    pub fn add(&mut self, time_ns: u64, frames: &[&str], ns: u64) {
        if ns == 0 {
            return;
        }
        let cell = (time_ns / self.span_ns, self.number(frames));
        let sum = self.cells.entry(cell).or_default();
        *sum = sum.saturating_add(ns);
        while self.cells.len() > MAX_CELLS {
            self.span_ns = self.span_ns.saturating_mul(2);
            for ((span, stack), ns) in std::mem::take(&mut self.cells) {
                let sum = self.cells.entry((span / 2, stack)).or_default();
                *sum = sum.saturating_add(ns);
            }
        }
    }

    fn number(&mut self, frames: &[&str]) -> usize {
        let phase = [frames[0], TOO_MANY];
        let cut = || {
            let (outer, innermost) = frames.split_at(frames.len().saturating_sub(2));
            let kernel = outer.iter().filter(|frame| **frame == KERNEL);
            Vec::from_iter(phase.iter().chain(kernel).chain(innermost).copied())
        };
        let if_fitting = |frames: &[&str], quarters: usize| {
            let has_room = self.stacks.len() < MAX_STACKS / 4 * quarters
                && self.text < MAX_TEXT / 4 * quarters;
            Some(frames.join(";")).filter(|text| has_room || self.stacks.contains(text))
        };
        let fitting = if_fitting(frames, 4).or_else(|| if_fitting(&cut(), 5));
        let text = fitting.unwrap_or_else(|| phase.join(";"));
        let length = text.len();
        let (number, is_new) = self.stacks.insert_full(text);
        self.text += if is_new { length } else { 0 };
        number
    }

    pub fn folded(&self) -> Folded {
        let mut sums = vec![0_u64; self.stacks.len()];
        for (&(_, stack), &ns) in &self.cells {
            sums[stack] = sums[stack].saturating_add(ns);
        }
        Folded(self.stacks.iter().cloned().zip(sums).collect())
    }

    /// The Firefox Profiler's format, with all the vCPUs as one thread.
    pub fn to_firefox(&self, name: &str) -> Result<String> {
        let mut profile = Profile::new(name, SystemTime::now().into(), self.interval.into());
        profile.set_symbolicated(true);
        let start = Timestamp::from_nanos_since_reference(0);
        let process = profile.add_process(name, 1, start);
        let thread = profile.add_thread(process, 1, start, true);
        let kernel = profile.add_category("Kernel", CategoryColor::Orange);
        let mut stacks = Vec::new();
        for stack in &self.stacks {
            let mut category = CategoryHandle::OTHER;
            let frame = |name| {
                category = if name == KERNEL { kernel } else { category };
                let frame = Frame::Label(profile.intern_string(name));
                FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() }
            };
            let frames: Vec<_> = stack.split(';').map(frame).collect();
            stacks.push(profile.intern_stack_frames(thread, frames.into_iter()));
        }
        for (&(span, stack), &ns) in &self.cells {
            let time = Timestamp::from_nanos_since_reference(span.saturating_mul(self.span_ns));
            let samples = (ns as f64 / self.interval.as_nanos() as f64).round() as i32;
            profile.add_sample(thread, time, stacks[stack], CpuDelta::from_nanos(ns), samples);
        }
        Ok(serde_json::to_string(&profile)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_days_of_new_stacks_stay_bounded_and_lose_no_time() {
        let (mut timeline, count) = (Timeline::new(Duration::from_millis(1)), 450_000);
        for n in 0..count {
            let (time_ns, caller) = (n * 384_000_000, n.to_string());
            timeline.add(time_ns, &["[command]", &caller, KERNEL, "fault", "clear"], 3);
        }
        assert_eq!(timeline.stacks.len(), MAX_STACKS + 1);
        assert!(timeline.cells.len() <= MAX_CELLS);
        let times = Vec::from_iter(timeline.folded().own_times());
        assert_eq!((times.len(), times[0].0.to_string()), (1, "clear (kernel)".into()));
        assert_eq!(timeline.folded().0.values().sum::<u64>(), 3 * count);
    }
}
