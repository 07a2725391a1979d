//! When each phase of a run began, by the target's clock.

use zerosim_model::clock::Status;
use zerosim_model::profile::Phase;
use zerosim_profile::folded::Folded;
use zerosim_profile::frame::{AGENT, BOOT, COMMAND, IDLE, SKIPPED};

pub struct Phases(Vec<(Phase, Status)>);

/// The outermost frame of a phase's stacks, or `None` if they are not counted.
fn frame(phase: Phase) -> Option<&'static str> {
    match phase {
        Phase::Boot => Some(BOOT),
        Phase::Preparing | Phase::Clearing => Some(AGENT),
        Phase::Command => Some(COMMAND),
        Phase::Over => None,
    }
}

impl Phases {
    pub fn new(first: Phase) -> Self {
        Self(vec![(first, Status::default())])
    }

    /// A phase that has begun before, or been passed, is ignored.
    pub fn begin(&mut self, phase: Phase, clock: Status) {
        if self.0.iter().all(|(earlier, _)| *earlier < phase) {
            self.0.push((phase, clock));
        }
    }

    pub fn frame_at(&self, time_ns: u64) -> Option<&'static str> {
        frame(self.0.iter().rfind(|(_, clock)| clock.target_ns <= time_ns)?.0)
    }

    /// Each phase that has ended, with how far a figure of the clock's has gone up in it.
    fn growth(&self, figure: fn(&Status) -> u64) -> impl Iterator<Item = (Phase, u64)> {
        let pairs = self.0.iter().zip(&self.0[1..]);
        pairs.map(move |((phase, start), (_, end))| {
            (*phase, figure(end).saturating_sub(figure(start)))
        })
    }

    pub fn length_ns(&self, phase: Phase) -> Option<u64> {
        self.growth(|clock| clock.target_ns).find(|(ended, _)| *ended == phase).map(|(_, ns)| ns)
    }

    /// Adds the time in which vCPUs were idle, and so took no samples.
    pub fn add_idle(&self, folded: &mut Folded) {
        let vcpus = self.0.iter().map(|(_, clock)| u64::from(clock.nr_vcpus)).max().unwrap_or(0);
        let both = self.growth(|clock| clock.idle_ns).zip(self.growth(|clock| clock.skipped_ns));
        for ((phase, idle), (_, skipped)) in both {
            let Some(phase) = frame(phase) else { continue };
            folded.add(
                &format!("{phase};{IDLE}"),
                idle.saturating_sub(skipped).saturating_mul(vcpus),
            );
            folded.add(&format!("{phase};{IDLE};{SKIPPED}"), skipped.saturating_mul(vcpus));
        }
    }
}
