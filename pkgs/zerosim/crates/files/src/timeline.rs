//! Translates the times of files from the user's clock to the target's.
//!
//! A target's time of day starts at the user's, and then falls behind by its hidden time. So a file
//! that is written during a run would lie in the target's future, and `make` would build it again
//! and again. Each request says what time it is in the target. A file is shown with the time that
//! it was there when the file was written, which keeps all files in their true order.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970.
pub type Time = i128;

pub const SECOND: Time = 1_000_000_000;
/// The most times that are remembered exactly. Any more are translated back only nearly.
const MAX_REMEMBERED: usize = 1 << 20;
const MAX_MOMENTS: usize = 1 << 20;
/// A target's clock that gains this much between two requests has skipped idle time.
const SKIP: Time = SECOND / 1000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Moment {
    user: Time,
    target: Time,
}

/// Checkpoints store this, so its fields cannot change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Both times rise from each moment to the next. Between two, they are taken to rise evenly.
    past: Vec<Moment>,
    now: Moment,
    /// The times that the target has set on files itself, by what the files really got.
    chosen: HashMap<Time, Time>,
    /// The real times of files, by what the target was shown.
    origins: HashMap<Time, Time>,
}

impl Timeline {
    /// Notes what time it is on both sides. Neither clock is allowed to step back, and the target's
    /// not even to stand still.
    pub fn note(&mut self, user: SystemTime, target: Duration) {
        let user = user.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let [user, target] = [user, target].map(|time| time.as_nanos() as Time);
        let then = self.now;
        self.now = Moment { user: user.max(then.user), target: target.max(then.target + 1) };
        if self.past.is_empty() {
            // The target's clock was set to the user's, and has not got ahead of it since.
            let start = self.now.user.min(self.now.target);
            self.past.push(Moment { user: start, target: start });
        } else if self.now.target - then.target > self.now.user - then.user + SKIP {
            // What was written before a skipped sleep must not be spread over it.
            self.add(then);
        }
        if self.past.last().is_some_and(|last| self.now.user - last.user > SECOND) {
            self.add(self.now);
        }
    }

    /// A copy for a server that goes on after a pause, in which the target's clock stands still.
    pub fn paused(&self) -> Self {
        let mut copy = self.clone();
        if !copy.past.is_empty() {
            copy.add(copy.now);
        }
        copy
    }

    fn add(&mut self, moment: Moment) {
        if self.past.len() >= MAX_MOMENTS {
            // This moves the times of some old files a little, but keeps their order.
            let older: Vec<_> = self.past.drain(..MAX_MOMENTS / 2).step_by(2).collect();
            self.past.splice(..0, older);
        }
        self.past.push(moment);
    }

    /// Returns the target's time for a time of the user's. It is the same at every call.
    pub fn show(&mut self, time: Time) -> Time {
        if let Some(&chosen) = self.chosen.get(&time) {
            return chosen;
        }
        // A file that is in the future on the user's machine is so in the target too.
        if time > self.now.user + SECOND {
            return time;
        }
        // The request that is being served may itself have written the file.
        self.now.user = self.now.user.max(time);
        let shown = self.translate(time, |moment| (moment.user, moment.target));
        if shown != time && self.origins.len() < MAX_REMEMBERED {
            self.origins.insert(shown, time);
        }
        shown
    }

    /// Returns the user's time for one that the target sets on a file, as `cp -p` does.
    pub fn choose(&mut self, time: Time) -> Time {
        let real = match self.origins.get(&time) {
            Some(&origin) => origin,
            None if time > self.now.target => time,
            None => self.translate(time, |moment| (moment.target, moment.user)),
        };
        let is_early = self.past.first().is_none_or(|first| time <= first.target);
        if !is_early && self.chosen.len() < MAX_REMEMBERED {
            self.chosen.insert(real, time);
        }
        real
    }

    /// Translates a time that is not in the future. `sides` gives a moment's time on the clock that
    /// `time` is from, and then on the other.
    fn translate(&mut self, time: Time, sides: fn(&Moment) -> (Time, Time)) -> Time {
        if self.past.last().is_some_and(|last| time > sides(last).0) {
            self.add(self.now);
        }
        let next = self.past.partition_point(|moment| sides(moment).0 < time);
        let Some([before, after]) = self.past.get(next.wrapping_sub(1)..=next) else { return time };
        let (before, after) = (sides(before), sides(after));
        let share = (time - before.0) as f64 / (after.0 - before.0) as f64;
        after.1.min(before.1 + (share * (after.1 - before.1) as f64) as Time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(timeline: &mut Timeline, user: u64, target: u64) {
        let user = SystemTime::UNIX_EPOCH + Duration::from_secs(user);
        timeline.note(user, Duration::from_secs(target));
    }

    #[test]
    fn a_file_has_the_targets_time_of_its_writing_and_keeps_it() {
        let mut timeline = Timeline::default();
        note(&mut timeline, 100, 100);
        note(&mut timeline, 200, 110);
        let times = [50, 100, 150, 200, 900].map(|seconds| seconds * SECOND);
        let shown = times.map(|time| timeline.show(time));
        assert_eq!(shown.map(|time| time / SECOND), [50, 100, 105, 110, 900]);
        note(&mut timeline, 300, 290);
        assert_eq!(times.map(|time| timeline.show(time)), shown);
    }

    #[test]
    fn a_file_from_before_a_skipped_sleep_stays_before_it() {
        let mut timeline = Timeline::default();
        for (user, target) in [(100, 100), (101, 101), (102, 5000)] {
            note(&mut timeline, user, target);
        }
        assert_eq!(timeline.show(101 * SECOND), 101 * SECOND);
    }

    #[test]
    fn a_time_that_the_target_sets_is_the_users_on_disk_and_is_read_back() {
        let mut timeline = Timeline::default();
        note(&mut timeline, 100, 100);
        note(&mut timeline, 200, 110);
        for (chosen, real) in
            [(9, 9), (105, 150), (130, 130)].map(|(a, b)| (a * SECOND, b * SECOND))
        {
            assert_eq!((timeline.choose(chosen), timeline.show(real)), (real, chosen));
        }
        // A copy of a file gets that file's very time.
        let (original, shown) = (177_123_456_789, timeline.show(177_123_456_789));
        assert_eq!(timeline.choose(shown), original);
    }
}
