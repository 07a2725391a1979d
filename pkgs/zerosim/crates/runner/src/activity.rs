//! Works out what a target is doing, such as booting or thrashing. docs/operating.md has the rules.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zerosim_model::protocol::Sample;

/// A target counts as hung after this many seconds of target time with no sign of life. The agent's
/// pulse normally comes every second.
const SILENCE_S: f64 = 20.0;
/// A target also counts as hung if its clock stands still for this much wall time.
const STANDSTILL: Duration = Duration::from_secs(30);
/// The wall time over which the rate of refaults is measured.
const SPAN: Duration = Duration::from_secs(10);
const THRASHING_REFAULTS_PER_S: f64 = 200.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Booting,
    Idle,
    Hung,
    Thrashing,
    Paused,
    Debugging,
    #[default]
    #[serde(other)]
    Running,
}

impl std::fmt::Display for Activity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Default)]
pub struct Vitals {
    /// The recent samples, each with the wall time at which it came.
    recent: VecDeque<(Duration, Sample)>,
    /// Whether the last pulse said that the target is idle. It is `None` during the boot.
    idle: Option<bool>,
    /// The target time of the last sign of life, or `None` if one has come since the last sample.
    alive_s: Option<f64>,
    clock_moved: Duration,
}

impl Vitals {
    pub fn pulse(&mut self, idle: bool) {
        (self.idle, self.alive_s) = (Some(idle), None);
    }

    /// Notes output on the console. It is a sign of life only during the boot, since a kernel that
    /// has locked up may go on saying so.
    pub fn console(&mut self) {
        if self.idle.is_none() {
            self.alive_s = None;
        }
    }

    /// The target has been stopped on purpose until now, so its silence means nothing.
    pub fn excuse(&mut self, wall: Duration) {
        (self.alive_s, self.clock_moved) = (None, wall);
    }

    pub fn judge(
        &mut self,
        wall: Duration,
        sample: &Sample,
        is_paused: bool,
        is_debugged: bool,
    ) -> Activity {
        let last = self.recent.back().map(|(_, last)| last.clone()).unwrap_or_default();
        // Filling memory counts like console output, since Linux is silent while it sets up
        // terabytes.
        if filled(sample) > filled(&last) {
            self.console();
        }
        if is_paused || is_debugged {
            self.excuse(wall);
        }
        if sample.target_s > last.target_s || self.recent.is_empty() {
            self.clock_moved = wall;
        }
        let silence = sample.target_s - *self.alive_s.get_or_insert(sample.target_s);
        self.recent.push_back((wall, sample.clone()));
        while self.recent.get(1).is_some_and(|(then, _)| wall - *then >= SPAN) {
            self.recent.pop_front();
        }

        match self.idle {
            _ if is_paused => Activity::Paused,
            _ if is_debugged => Activity::Debugging,
            Some(_) if self.is_thrashing(wall, sample) => Activity::Thrashing,
            _ if silence > SILENCE_S || wall - self.clock_moved > STANDSTILL => Activity::Hung,
            None => Activity::Booting,
            Some(true) => Activity::Idle,
            Some(false) => Activity::Running,
        }
    }

    fn is_thrashing(&self, wall: Duration, now: &Sample) -> bool {
        let (start, then) = &self.recent[0];
        let seconds = (wall - *start).max(SPAN).as_secs_f64();
        let rate = now.refaults.saturating_sub(then.refaults) as f64 / seconds;
        // The host clock hides no time, so there the rate alone decides.
        let is_held_up =
            now.hidden_s == 0.0 || now.hidden_s - then.hidden_s >= now.target_s - then.target_s;
        rate > THRASHING_REFAULTS_PER_S && is_held_up
    }
}

/// Returns a number that grows as a target fills its memory. With no guard, only the whole
/// platform's figure is known.
fn filled(sample: &Sample) -> u64 {
    let own = sample.standing.as_ref().map(|standing| standing.holdings.data());
    own.unwrap_or(sample.memory.evicted_extents)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the activity after a minute in which each second brings `target_s` of target time,
    /// `refaults` refaults, and a pulse if `idle` is given.
    fn after_a_minute(target_s: f64, refaults: u64, idle: Option<bool>, gdb: bool) -> Activity {
        let mut vitals = Vitals::default();
        vitals.pulse(false);
        let mut second = |n: u64| {
            idle.inspect(|&idle| vitals.pulse(idle));
            vitals.console();
            let (target_s, refaults) = (n as f64 * target_s, n * refaults);
            let sample =
                Sample { target_s, hidden_s: n as f64 - target_s, refaults, ..Sample::default() };
            vitals.judge(Duration::from_secs(n), &sample, false, gdb)
        };
        (1..=60).map(&mut second).fold(Activity::Booting, |_, last| last)
    }

    #[test]
    fn each_state_is_told_from_its_neighbours() {
        for (target_s, refaults, idle, gdb, expected) in [
            (0.9, 0, Some(false), false, Activity::Running),
            (0.9, 0, Some(true), false, Activity::Idle),
            // The first target is slow but does not refault. The second refaults but is hardly
            // slowed.
            (0.01, 0, None, false, Activity::Running),
            (0.9, 1000, Some(false), false, Activity::Running),
            (0.01, 1000, None, false, Activity::Thrashing),
            (0.9, 0, None, false, Activity::Hung),
            (0.0, 0, None, false, Activity::Hung),
            (0.0, 0, None, true, Activity::Debugging),
        ] {
            assert_eq!(after_a_minute(target_s, refaults, idle, gdb), expected, "{target_s}");
        }
    }

    #[test]
    fn a_silent_boot_has_hung_unless_it_is_filling_memory() {
        for (extents, expected) in [(0, Activity::Hung), (1, Activity::Booting)] {
            let (mut vitals, mut sample) = (Vitals::default(), Sample::default());
            let mut second = |n| {
                sample.target_s += 1.0;
                sample.memory.evicted_extents += extents;
                vitals.judge(Duration::from_secs(n), &sample, false, false)
            };
            assert_eq!((0..60).map(&mut second).collect::<Vec<_>>().pop(), Some(expected));
        }
    }
}
