//! Writes a profile's files into the result, and sums it up.

use std::io;
use std::time::Duration;

use anyhow::Result;
use zerosim_model::profile::{FIREFOX, FLAME_GRAPH, FOLDED, FunctionRecord, Phase, ProfileRecord};
use zerosim_profile::flame;
use zerosim_profile::folded::Folded;
use zerosim_profile::frame::{BOOT, COMMAND};

use super::stacks::Stacks;
use crate::result_dir::{LateLog, ResultDir};

const MAX_FUNCTIONS: usize = 20;

pub struct Output {
    folded: LateLog,
    flame_graph: LateLog,
    firefox: LateLog,
    interval: Duration,
    /// Whether the run is there to measure its boot.
    is_of_boot: bool,
}

fn folded(stacks: &Stacks) -> Folded {
    let mut folded = stacks.timeline.folded();
    stacks.phases.add_idle(&mut folded);
    folded
}

impl Output {
    pub fn new(dir: &ResultDir, interval: Duration, is_of_boot: bool) -> io::Result<Self> {
        let [folded, flame_graph, firefox] =
            [FOLDED, FLAME_GRAPH, FIREFOX].map(|name| dir.late_log(name));
        Ok(Self {
            folded: folded?,
            flame_graph: flame_graph?,
            firefox: firefox?,
            interval,
            is_of_boot,
        })
    }

    /// Writes the files that can be looked at while the target runs.
    pub fn write_so_far(&self, stacks: &Stacks) -> Result<()> {
        self.publish(&folded(stacks))
    }

    fn publish(&self, folded: &Folded) -> Result<()> {
        self.folded.publish(&folded.to_string())?;
        if !folded.0.is_empty() {
            self.flame_graph.publish(&flame::graph("Target time", folded)?)?;
        }
        Ok(())
    }

    pub fn finish(&self, stacks: &Stacks) -> Result<ProfileRecord> {
        let folded = folded(stacks);
        self.publish(&folded)?;
        self.firefox.publish(&stacks.timeline.to_firefox("0sim")?)?;

        let (subject, frame, ns) = match stacks.phases.length_ns(Phase::Command) {
            Some(ns) if !self.is_of_boot => ("command", COMMAND, ns),
            _ => ("boot", BOOT, stacks.phases.length_ns(Phase::Boot).unwrap_or(0)),
        };
        let mut times = Vec::from_iter(folded.only(frame).own_times());
        times.sort_by(|a, b| b.1.total_cmp(&a.1));
        let busy: f64 = times.iter().map(|(_, own_s)| own_s).sum();
        let functions =
            times.into_iter().take(MAX_FUNCTIONS).map(|(function, own_s)| FunctionRecord {
                name: function.name,
                in_kernel: function.in_kernel,
                own_s,
                share: own_s / busy,
            });
        Ok(ProfileRecord {
            interval_s: self.interval.as_secs_f64(),
            samples: stacks.samples,
            subject,
            subject_s: ns as f64 / 1e9,
            functions: functions.collect(),
        })
    }
}
