//! Sets the profiles of two sides of a comparison beside each other.

use std::collections::{BTreeMap, BTreeSet};

use zerosim_profile::folded::{Folded, Function};
use zerosim_sys::say;

use crate::run::Run;
use crate::stats::Sample;

const MAX_FUNCTIONS: usize = 20;

/// The profiles of some repeats.
pub struct Side {
    times: Vec<BTreeMap<Function, f64>>,
    /// Their mean.
    pub stacks: Folded,
}

impl Side {
    pub fn of(runs: &[&Run]) -> Self {
        let (mut times, mut stacks) = (Vec::new(), Folded::default());
        for run in runs {
            match run.profile() {
                Ok(profile) => {
                    times.push(profile.own_times());
                    profile.0.iter().for_each(|(stack, &ns)| stacks.add(stack, ns));
                }
                Err(error) => say!("0sim: left out {}: {error:#}", run.name),
            }
        }
        stacks.0.values_mut().for_each(|ns| *ns /= times.len() as u64);
        Self { times, stacks }
    }

    /// A run that has no sample of a function has spent no time in it.
    fn seconds(&self, function: &Function) -> Option<Sample> {
        Sample::new(self.times.iter().map(|times| times.get(function).copied().unwrap_or(0.0)))
    }
}

/// The functions whose own times differ most, from the first, with their seconds on each side.
pub fn most_different(a: &Side, b: &Side) -> Vec<(String, Sample, Sample)> {
    let all: BTreeSet<_> = a.times.iter().chain(&b.times).flat_map(BTreeMap::keys).collect();
    let both = |function: &Function| {
        Some((function.to_string(), a.seconds(function)?, b.seconds(function)?))
    };
    let mut rows: Vec<_> = all.into_iter().filter_map(both).collect();
    rows.retain(|(_, a, b)| a.median() > 0.0 || b.median() > 0.0);
    let shift = |(_, a, b): &(String, Sample, Sample)| (b.median() - a.median()).abs();
    rows.sort_by(|one, other| shift(other).total_cmp(&shift(one)));
    rows.truncate(MAX_FUNCTIONS);
    rows
}
