//! Decides which targets to pause when a budget runs short.
//!
//! A target is paused if it holds at least its share and goes on taking more. Pausing one that has
//! stopped growing would free nothing, and a small one may use the reserve. When the budget is
//! spent, all targets are paused.

use std::collections::HashMap;

use zerosim_model::budget::{Budget, Gauge, Holdings, Level};
use zerosim_shared::size::{MIB, PAGE};

/// The bytes that zswap keeps for each page and charges to no cgroup: the page's entry, and its
/// part of two trees.
const UNCHARGED_PER_PAGE: u64 = 65;
/// Growth of up to this much is ignored as noise. Pressure is counted in microseconds, so there it
/// is about a second.
const MIN_GROWTH: u64 = MIB;

/// What a target had taken when each budget ran short.
#[derive(Default)]
pub struct Account(HashMap<Budget, u64>);

impl Account {
    /// Returns the gauge of the budget to pause a target for, if any. `own` is that target's
    /// holdings, and `all` is every target's, including `own`.
    pub fn judge(&mut self, gauges: &[Gauge], own: &Holdings, all: &[Holdings]) -> Option<Gauge> {
        let mut verdict = None;
        for gauge in gauges {
            let (budget, level) = (gauge.budget, gauge.level());
            if level < Level::Short {
                self.0.remove(&budget);
                continue;
            }
            let taken = taken(budget, own);
            let growth = taken.saturating_sub(*self.0.entry(budget).or_insert(taken));
            let share = all.iter().map(|other| held(budget, other)).sum::<u64>() / all.len() as u64;
            if level == Level::Spent || growth > MIN_GROWTH && held(budget, own) >= share {
                verdict = verdict.or(Some(*gauge));
            }
        }
        verdict
    }
}

fn held(budget: Budget, holdings: &Holdings) -> u64 {
    let Holdings { resident, kernel, compressed, spilled, .. } = *holdings;
    match budget {
        Budget::Memory | Budget::Pressure => {
            resident + kernel + compressed / PAGE * UNCHARGED_PER_PAGE
        }
        Budget::Swap => compressed + spilled,
        Budget::Disk | Budget::DiskMetadata | Budget::Backing => spilled,
        // Each target may write to a different file system, so there are no shares to compare.
        Budget::Results => 0,
    }
}

fn taken(budget: Budget, holdings: &Holdings) -> u64 {
    match budget {
        Budget::Memory => held(budget, holdings),
        Budget::Pressure => holdings.stalled,
        Budget::Results => holdings.written,
        // Count all of its data and not just what is on disk, since one target's growth pushes
        // another's pages out of zswap.
        _ => holdings.data(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns which targets are paused when their holdings go from `before` to `after`, while a
    /// budget with a reserve of 10 has `free` left.
    fn paused(budget: Budget, free: u64, before: &[Holdings], after: &[Holdings]) -> Vec<bool> {
        let gauges = [Gauge { budget, free, total: 100, reserve: 10 }];
        let judge = |(then, now)| {
            let mut account = Account::default();
            account.judge(&gauges, then, before);
            account.judge(&gauges, now, after).is_some()
        };
        before.iter().zip(after).map(judge).collect()
    }

    fn swapped(compressed: u64, spilled: u64) -> Holdings {
        Holdings { compressed: compressed * MIB, spilled: spilled * MIB, ..Holdings::default() }
    }

    #[test]
    fn the_larger_of_two_that_grow_is_paused_and_both_once_the_reserve_is_spent() {
        let (before, after) = ([swapped(0, 80), swapped(0, 5)], [swapped(0, 83), swapped(0, 8)]);
        assert_eq!(paused(Budget::Disk, 10, &before, &after), [false, false]);
        assert_eq!(paused(Budget::Disk, 9, &before, &after), [true, false]);
        assert_eq!(paused(Budget::Disk, 4, &before, &after), [true, true]);
    }

    #[test]
    fn a_target_whose_pages_another_pushes_to_disk_is_not_responsible() {
        let (before, after) = ([swapped(50, 80), swapped(0, 0)], [swapped(40, 90), swapped(9, 0)]);
        assert_eq!(paused(Budget::Disk, 9, &before, &after), [false, false]);
    }

    #[test]
    fn pages_in_zswap_count_as_memory_though_nobody_is_charged_for_their_records() {
        let resident = |mib| Holdings { resident: mib * MIB, ..Holdings::default() };
        let (before, after) = ([swapped(8000, 0), resident(50)], [swapped(9000, 0), resident(60)]);
        assert_eq!(paused(Budget::Memory, 9, &before, &after), [true, false]);
    }

    #[test]
    fn whoever_writes_to_a_results_disk_that_is_short_is_paused() {
        let written = |mib| Holdings { written: mib * MIB, ..Holdings::default() };
        let (before, after) = ([written(900), written(0)], [written(900), written(2)]);
        assert_eq!(paused(Budget::Results, 9, &before, &after), [false, true]);
    }
}
