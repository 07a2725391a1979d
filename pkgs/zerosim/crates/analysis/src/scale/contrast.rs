//! Finds the functions that scale differently in two sets of runs, such as those of two kernels.

use std::collections::BTreeSet;

use zerosim_profile::folded::Function;

use super::fit::{Estimate, Shape};
use super::forecast::Forecast;

const MAX_DIFFERENCES: usize = 10;
/// A difference counts if it is this share of what all functions will take, in the slower set.
const NOTABLE: f64 = 0.005;

pub struct Difference {
    pub function: Function,
    /// Its growth and predicted time in the baseline, and then in the other set. It has `None`
    /// where it was never sampled.
    pub sides: [Option<(Shape, Estimate)>; 2],
}

impl Difference {
    pub fn estimates(&self) -> [Estimate; 2] {
        self.sides.map(|side| side.map(|(_, estimate)| estimate).unwrap_or_default())
    }

    fn size(&self) -> f64 {
        let [before, after] = self.estimates();
        (after.value - before.value).abs()
    }

    fn is_certain(&self) -> bool {
        let [before, after] = self.estimates();
        let grows = self.sides.iter().flatten().any(|(shape, _)| shape.grows());
        grows && (before.high < after.low || after.high < before.low)
    }
}

/// Lists the functions that grow in either set and whose intervals do not meet, the largest
/// difference first. One that cannot be predicted in a set is left out.
pub fn differences(baseline: &Forecast, other: &Forecast) -> Vec<Difference> {
    let compare = |function: &Function| {
        let side = |forecast: &Forecast| match forecast.outlooks.get(function) {
            Some(outlook) => outlook.map(Some),
            None => Some(None),
        };
        Some(Difference { function: function.clone(), sides: [side(baseline)?, side(other)?] })
    };
    let time = |forecast: &Forecast| -> f64 {
        forecast.outlooks.values().flatten().map(|(_, estimate)| estimate.value).sum()
    };
    let least = NOTABLE * time(baseline).max(time(other));
    let functions: BTreeSet<_> = baseline.outlooks.keys().chain(other.outlooks.keys()).collect();
    let mut found: Vec<_> = functions.into_iter().filter_map(compare).collect();
    found.retain(|difference| difference.is_certain() && difference.size() >= least);
    found.sort_by(|a, b| b.size().total_cmp(&a.size()));
    found.truncate(MAX_DIFFERENCES);
    found
}
