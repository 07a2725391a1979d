//! Turns samples into stacks, and adds those up.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use zerosim_model::profile::{Phase, Sample};
use zerosim_profile::frame::{CHARGED, FIRMWARE, KERNEL, SPINNING, UNKNOWN};
use zerosim_profile::spaces::Spaces;
use zerosim_profile::timeline::Timeline;
use zerosim_profile::unwind::{Programs, Start};
use zerosim_shared::mappings::Change;

use super::phases::Phases;
use crate::kernel::table::KERNEL_HALF;
use crate::stacks::sampled::{self, Kernel, Walked};

/// How long a sample waits, in target time, for the agent to say what its process has mapped.
const WAIT_NS: u64 = 1_000_000_000;
const MAX_WAITING_BYTES: usize = 256 << 20;

/// Calls its argument with a stream to the target's gdb stub, if there can be one now.
pub type Debugger = Box<dyn Fn(&mut dyn FnMut(&UnixStream)) + Send>;

pub struct Stacks {
    pub phases: Phases,
    pub timeline: Timeline,
    pub samples: u64,
    pub debugger: Option<Debugger>,
    kernel: Option<Kernel>,
    spaces: Spaces,
    programs: Programs,
    waiting: VecDeque<Sample>,
    waiting_bytes: usize,
    latest_ns: u64,
    /// Since when the agent has seen no module come or go. An earlier sample may be of other code
    /// than what is at its address now.
    steady_since_ns: Option<u64>,
}

impl Stacks {
    pub fn new(
        kernel: Option<Kernel>,
        first: Phase,
        interval: Duration,
        debugger: Debugger,
    ) -> Self {
        Self {
            phases: Phases::new(first),
            timeline: Timeline::new(interval),
            samples: 0,
            debugger: Some(debugger),
            kernel,
            spaces: Spaces::default(),
            programs: Programs::default(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            latest_ns: 0,
            steady_since_ns: None,
        }
    }

    pub fn receive(&mut self, sample: Sample) {
        self.kernel.iter_mut().for_each(|kernel| kernel.place_by(&sample));
        self.latest_ns = self.latest_ns.max(sample.time_ns());
        self.waiting_bytes += sample.size();
        self.waiting.push_back(sample);
    }

    pub fn apply(&mut self, change: Change) {
        self.steady_since_ns.get_or_insert(self.latest_ns);
        self.spaces.apply(change, self.latest_ns);
    }

    pub fn forget_modules(&mut self) {
        self.steady_since_ns = Some(self.latest_ns);
        // The agent has looked since these were taken, so the tables that we have fit them.
        self.add_before(self.latest_ns.saturating_sub(WAIT_NS / 2));
        self.kernel.iter_mut().for_each(Kernel::forget_modules);
    }

    /// Adds the samples that have waited for long enough.
    pub fn add_due(&mut self) {
        let due = self.latest_ns.saturating_sub(WAIT_NS);
        self.add_before(due);
        // A process's last samples may come after the news of its end.
        self.spaces.forget_before(due.saturating_sub(WAIT_NS));
    }

    fn add_before(&mut self, time_ns: u64) {
        while self.waiting.front().is_some_and(|sample| sample.time_ns() < time_ns)
            || self.waiting_bytes > MAX_WAITING_BYTES
        {
            self.add_next();
        }
    }

    pub fn add_all(&mut self) {
        while self.add_next().is_some() {}
    }

    fn add_next(&mut self) -> Option<()> {
        let sample = self.waiting.pop_front()?;
        self.waiting_bytes -= sample.size();
        if let Some(phase) = self.phases.frame_at(sample.time_ns()) {
            let inner = self.frames(&sample);
            let frames = [phase].into_iter().chain(inner.iter().rev().map(String::as_str));
            for (ns, kind) in
                sample.weights_ns().into_iter().zip([None, Some(SPINNING), Some(CHARGED)])
            {
                self.timeline.add(
                    sample.time_ns(),
                    &Vec::from_iter(frames.clone().chain(kind)),
                    ns,
                );
            }
            self.samples += 1;
        }
        Some(())
    }

    /// Lists them from the innermost.
    fn frames(&mut self, sample: &Sample) -> Vec<String> {
        let Walked { mut frames, user, .. } = match sample.is_user() {
            true => Walked { user: Some(sampled::registers(sample)), ..Walked::default() },
            false if !sample.is_long_mode() || sample.ip() < KERNEL_HALF => {
                return vec![FIRMWARE.into()];
            }
            false => self.walk_kernel(sample),
        };
        frames.extend((!sample.is_user()).then(|| KERNEL.into()));
        if let Some(user) = user {
            let [code, stack] = [user.ip, user.sp].map(|address| sample.memory(address));
            let start = Start { ip: user.ip, sp: user.sp, bp: user.bp, code, stack };
            frames.extend(self.programs.unwind(&self.spaces, &start));
        }
        frames
    }

    fn walk_kernel(&mut self, sample: &Sample) -> Walked {
        let Some(kernel) = &mut self.kernel else {
            return Walked { frames: vec![UNKNOWN.into()], ..Walked::default() };
        };
        let is_current = self.steady_since_ns.is_some_and(|since| sample.time_ns() > since);
        loop {
            let (walked, mut has_visited) = (kernel.walk(sample), false);
            if let (Some(address), Some(debugger)) =
                (walked.wanted.filter(|_| is_current), &self.debugger)
            {
                debugger(&mut |stream| has_visited = kernel.visit(stream, address).is_ok());
            }
            if !has_visited {
                return walked;
            }
        }
    }
}
