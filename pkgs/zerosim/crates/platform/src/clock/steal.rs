//! Estimates the time for which the machine outside a platform kept the platform's CPUs waiting.
//!
//! A platform that is a VM cannot stop a target's clock for that, as it is not running itself.

use std::fs;

/// The length of a tick in `/proc/stat`, which does not depend on the kernel's own tick.
const TICK_NS: f64 = 1e7;

/// The ticks of all CPUs since the platform booted.
#[derive(Clone, Copy, Default)]
pub struct Ticks {
    busy: u64,
    in_guests: u64,
    stolen: u64,
}

impl Ticks {
    pub fn read() -> Self {
        Self::parse(&fs::read_to_string("/proc/stat").unwrap_or_default()).unwrap_or_default()
    }

    fn parse(stat: &str) -> Option<Self> {
        let words = stat.lines().next()?.split_whitespace();
        let numbers: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
        // `user` and `nice` already include `guest` and `guest_nice`.
        let [user, nice, system, _, _, irq, softirq, stolen, guest, guest_nice] = numbers[..]
        else {
            return None;
        };
        let busy = user + nice + system + irq + softirq;
        Some(Self { busy, in_guests: guest + guest_nice, stolen })
    }

    /// Estimates the time stolen from guests since `start`, from their share of the busy time.
    pub fn stolen_from_guests_ns(self, start: Self) -> u64 {
        let growth = |field: fn(Self) -> u64| field(self).saturating_sub(field(start)) as f64;
        let share = growth(|ticks| ticks.in_guests) / growth(|ticks| ticks.busy).max(1.0);
        (share * growth(|ticks| ticks.stolen) * TICK_NS) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_lose_their_share_of_what_was_stolen() {
        let start = Ticks::parse("cpu  10 0 10 500 0 0 0 7 0 0\ncpu0 1\n").unwrap();
        let end = Ticks::parse("cpu  90 0 30 900 5 0 0 27 75 0\n").unwrap();
        assert_eq!(end.stolen_from_guests_ns(start), 150_000_000);
        assert_eq!(start.stolen_from_guests_ns(start), 0);
    }
}
