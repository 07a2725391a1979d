//! Finds how a metric grows with the target's memory, and flags a time that is worse than linear.

use indexmap::IndexMap;
use zerosim_model::sweep::{Labels, describe};
use zerosim_model::units::Unit;
use zerosim_shared::size::Size;

use crate::run::Run;
use crate::runs;
use crate::stats::Sample;

/// The factor by which the time for each byte may rise from one size to the next.
const TOLERANCE: f64 = 1.15;

/// A metric's values at each size of target, from the smallest.
pub type Curve = Vec<(f64, Sample)>;

/// Returns a curve for each set of runs that differ only in memory.
pub fn curves(metric: &str, runs: &[Run]) -> IndexMap<Labels, Curve> {
    let size = |run: &Run| run.figures.get("target.memory_bytes").map_or(0, |&bytes| bytes as u64);
    let usable = runs.iter().filter(|run| run.is_ok() && size(run) > 0);
    let curve = |runs: Vec<&Run>| {
        let mut sizes = runs::group(runs, size);
        sizes.sort_keys();
        let point = |(size, runs): (u64, Vec<&Run>)| {
            let values = runs.iter().filter_map(|run| run.figures.get(metric).copied());
            Some((size as f64, Sample::new(values)?))
        };
        sizes.into_iter().filter_map(point).collect::<Curve>()
    };
    let groups = runs::group(usable, |run| run.labels_without("memory")).into_iter();
    groups.map(|(labels, runs)| (labels, curve(runs))).filter(|(_, c)| c.len() > 1).collect()
}

/// Returns a warning that names the steepest step between two sizes, if a time is worse than linear
/// over it even for the most favourable pair of runs. A fit over all sizes would hide that behind
/// the fixed cost of the small ones.
pub fn flag(metric: &str, labels: &Labels, curve: &Curve) -> Option<String> {
    // Skip maxima too, since one slow sample in a run says nothing of growth.
    if !matches!(Unit::of(metric), Unit::Time { .. }) || metric.ends_with("_max") {
        return None;
    }
    let steps = curve.iter().zip(&curve[1..]).filter(|((from, before), (to, after))| {
        before.min() > 0.0 && after.min() / before.max() > TOLERANCE * to / from
    });
    let powers = steps.map(|((from, before), (to, after))| {
        ((after.median() / before.median()).ln() / (to / from).ln(), *from as u64, *to as u64)
    });
    let (power, from, to) = powers.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let with =
        if labels.is_empty() { String::new() } else { format!(", with {}", describe(labels)) };
    let (from, to) = (Size(from), Size(to));
    Some(format!("{metric} is worse than linear from {from} to {to}: size^{power:.2}{with}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flag_of(metric: &str, times: [&[f64]; 3]) -> Option<String> {
        let samples = times.map(|times| Sample::new(times.iter().copied()).unwrap());
        flag(metric, &Vec::new(), &[1024.0, 2048.0, 4096.0].into_iter().zip(samples).collect())
    }

    #[test]
    fn only_a_time_that_clearly_outgrows_memory_is_flagged() {
        let square: [&[f64]; 3] = [&[10.0], &[11.0], &[44.0]];
        let flagged = "boot_ns is worse than linear from 2K to 4K: size^2.00";
        assert_eq!(flag_of("boot_ns", square).as_deref(), Some(flagged));
        assert_eq!(flag_of("inserts", square), None);
        assert_eq!(flag_of("boot_ns", [&[10.0], &[21.0], &[44.0]]), None);
        assert_eq!(flag_of("boot_ns", [&[10.0], &[11.0, 20.0], &[44.0]]), None);
        assert_eq!(flag_of("boot_ns", [&[0.0], &[0.0], &[5.0]]), None);
    }
}
