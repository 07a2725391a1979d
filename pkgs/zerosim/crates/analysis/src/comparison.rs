//! Pairs off the sets of runs that are to be compared, and tests each metric of each pair.

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexSet;
use serde::Serialize;
use zerosim_model::sweep::{Labels, describe};
use zerosim_model::units::Unit;
use zerosim_profile::folded::Folded;
use zerosim_sys::say;

use crate::facts::{self, Facts};
use crate::functions;
use crate::run::Run;
use crate::runs::{self, Runs};
use crate::stats::{RankTest, Sample, Summary};

/// The default level of significance. It is strict because a comparison has many rows, and is the
/// strictest round figure that five repeats can reach.
pub const ALPHA: f64 = 0.01;

#[derive(Serialize)]
pub struct Comparison {
    /// The labels that the two sides share, which tell this comparison from the others.
    #[serde(serialize_with = "as_map")]
    pub labels: Labels,
    pub a: String,
    pub b: String,
    pub facts: Facts,
    /// Why A is not the first value of its axis, if it is not.
    pub baseline_note: Option<String>,
    pub rows: Vec<Row>,
    /// The doubts about the clocks of the runs on either side.
    pub doubts: BTreeSet<String>,
    /// The mean stacks of A and B, if functions are compared.
    #[serde(skip)]
    pub stacks: Option<[Folded; 2]>,
}

#[derive(Serialize)]
pub struct Row {
    pub metric: String,
    #[serde(skip)]
    pub unit: Unit,
    pub a: Summary,
    pub b: Summary,
    /// The change in the median, as a fraction of A's. It is `None` if A's median is zero.
    pub change: Option<f64>,
    /// The lower end of the confidence interval of B minus A, in the metric's unit.
    pub shift_low: Option<f64>,
    pub shift_high: Option<f64>,
    pub p: f64,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Different,
    NoDetectableDifference,
    TooFewRuns,
}

fn as_map<S: serde::Serializer>(labels: &Labels, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(labels.iter().map(|(axis, label)| (axis, label)))
}

pub struct Method<'a> {
    /// The metrics to compare. If it is empty, the runs' main metrics are used.
    pub metrics: &'a [String],
    /// Whether to compare the own times of functions too.
    pub functions: bool,
    pub alpha: f64,
}

type Side<'a> = (&'a str, &'a [&'a Run]);

impl Method<'_> {
    fn compare(&self, labels: &Labels, (a_name, a): Side, (b_name, b): Side) -> Comparison {
        let both = || a.iter().chain(b).copied();
        let metrics = match self.metrics {
            [] if self.functions => vec!["profile.subject_s".into()],
            [] => runs::main_metrics(both()),
            metrics => metrics.into(),
        };
        let of_metric = |metric: String| {
            let sample = |runs: &[&Run]| {
                Sample::new(runs.iter().filter_map(|r| r.figures.get(&metric).copied()))
            };
            let (a, b) = (sample(a)?, sample(b)?);
            Some(self.row(Unit::of(&metric), (metric, a, b)))
        };
        let mut rows: Vec<_> = metrics.into_iter().filter_map(of_metric).collect();
        let profiles = self.functions.then(|| [a, b].map(functions::Side::of));
        let different = profiles.iter().flat_map(|[a, b]| functions::most_different(a, b));
        rows.extend(different.map(|samples| self.row(Unit::SECONDS, samples)));
        Comparison {
            labels: labels.clone(),
            a: a_name.into(),
            b: b_name.into(),
            facts: facts::of(a, b),
            baseline_note: None,
            rows,
            stacks: profiles.map(|sides| sides.map(|side| side.stacks)),
            doubts: both().flat_map(|run| run.doubts.clone()).collect(),
        }
    }

    fn row(&self, unit: Unit, (metric, a, b): (String, Sample, Sample)) -> Row {
        let test = RankTest::new(&a, &b);
        let shift = test.can_reach(self.alpha).then(|| test.shift(self.alpha));
        let verdict = match shift {
            None => Verdict::TooFewRuns,
            Some(_) if test.p() <= self.alpha => Verdict::Different,
            Some(_) => Verdict::NoDetectableDifference,
        };
        let change = Some((b.median() - a.median()) / a.median().abs()).filter(|c| c.is_finite());
        let (shift_low, shift_high) = shift.unzip();
        let (p, a, b) = (test.p(), a.summary(), b.summary());
        Row { metric, unit, a, b, change, shift_low, shift_high, p, verdict }
    }

    /// Compares each value of an axis with its first value, wherever all other labels are equal.
    pub fn along(&self, axis: &str, all: &Runs) -> Vec<Comparison> {
        // Use one order for every group, so that all have the same baseline if they can.
        let values = all.runs.iter().map(|run| run.label(axis).unwrap_or_default());
        let order: IndexSet<_> = values.collect();
        let first = all.firsts.get(axis).map_or(order[0], String::as_str);
        let mut comparisons = Vec::new();
        for (labels, runs) in runs::group(&all.runs, |run| run.labels_without(axis)) {
            let good = runs.into_iter().filter(|run| run.is_ok());
            let mut sides = runs::group(good, |run| run.label(axis).unwrap_or_default());
            sides.sort_by_cached_key(|label, _| (*label != first, order.get_index_of(label)));
            let mut sides = sides.iter().map(|(label, runs)| (format!("{axis}={label}"), runs));
            let Some((a_name, a)) = sides.next() else { continue };
            let note = (!a_name.starts_with(&format!("{axis}={first} ("))
                && a_name != format!("{axis}={first}"))
            .then(|| format!("{axis}={first} has no ok run here, so {a_name} is the baseline"));
            let against = |(name, b): (String, &Vec<_>)| Comparison {
                baseline_note: note.clone(),
                ..self.compare(&labels, (&a_name, a), (&name, b))
            };
            let before = comparisons.len();
            comparisons.extend(sides.map(against));
            if comparisons.len() == before && order.len() > 1 {
                warn(&format!("{}: only {a_name} has ok runs", describe_or_some(&labels)));
            }
        }
        comparisons.retain(|comparison| !comparison.rows.is_empty());
        comparisons
    }

    pub fn between(
        &self,
        (a_path, a): (&Path, &[Run]),
        (b_path, b): (&Path, &[Run]),
    ) -> Vec<Comparison> {
        let key = |run: &Run| run.labels.iter().cloned().collect::<BTreeSet<_>>();
        let [a, b] = [a, b].map(|runs| runs::group(runs.iter().filter(|run| run.is_ok()), key));
        let [a_name, b_name] = [a_path, b_path].map(|path| path.to_string_lossy());
        for (_, runs) in
            a.iter().chain(&b).filter(|(k, _)| a.contains_key(*k) != b.contains_key(*k))
        {
            warn(&format!("{}: only one side has such runs", describe_or_some(&runs[0].labels)));
        }
        let pairs = a.iter().filter_map(|(key, a)| Some((a, b.get(key)?)));
        let all = pairs.map(|(a, b)| self.compare(&a[0].labels, (&a_name, a), (&b_name, b)));
        all.filter(|comparison| !comparison.rows.is_empty()).collect()
    }
}

fn describe_or_some(labels: &Labels) -> String {
    if labels.is_empty() { "some".into() } else { describe(labels) }
}

/// Returns the axis to compare along by default, which is the innermost. A sweep puts its arms
/// there, or else its kernels.
pub fn default_axis(runs: &[Run]) -> Option<&str> {
    runs.iter().find_map(|run| run.labels.last()).map(|(axis, _)| axis.as_str())
}

pub fn warn(left_out: &str) {
    say!("0sim: left out {left_out}");
}
