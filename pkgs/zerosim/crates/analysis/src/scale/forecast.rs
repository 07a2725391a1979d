//! Predicts the times and metrics of runs that differ only in size.

use std::collections::{BTreeMap, BTreeSet};

use zerosim_model::sweep::Labels;
use zerosim_profile::folded::{Folded, Function};
use zerosim_sys::say;

use super::axis::Over;
use super::fit::{Estimate, Fit, Point, Shape};
use crate::report::plots::MAX_METRICS;
use crate::run::Run;
use crate::runs;

const MAX_FUNCTIONS: usize = 50;
/// A function that grows is a finding if it will have this share of all the functions' time.
const DOMINANT: f64 = 0.1;
/// A function that cannot be predicted is mentioned if it has this share at the largest size.
const NOTABLE: f64 = 0.01;

/// One quantity against size.
pub struct Trend {
    /// Each run's size and value.
    pub runs: Vec<(f64, f64)>,
    /// The mean at the largest size.
    pub now: f64,
    /// The error says why there is none.
    pub prediction: Result<Prediction, String>,
}

pub struct Prediction {
    pub shape: Shape,
    pub estimate: Estimate,
    /// The fitted values, from the smallest size to the goal.
    pub curve: Vec<(f64, f64)>,
}

pub struct FunctionTrend {
    pub function: Function,
    pub callers: Vec<String>,
    pub trend: Trend,
}

pub struct Forecast {
    pub labels: Labels,
    pub over: Over,
    pub sizes: Vec<u64>,
    pub goal: u64,
    /// `boot` or `command`.
    pub subject: String,
    pub total: Trend,
    /// Those with the longest predicted times come first, and those with none last.
    pub functions: Vec<FunctionTrend>,
    /// Every function that was sampled, with its prediction if it has one.
    pub outlooks: BTreeMap<Function, Option<(Shape, Estimate)>>,
    pub metrics: Vec<(String, Trend)>,
    pub doubts: BTreeSet<String>,
}

impl Trend {
    pub fn predicted(&self) -> Option<&Prediction> {
        self.prediction.as_ref().ok()
    }

    fn value(&self) -> Option<f64> {
        self.predicted().map(|prediction| prediction.estimate.value)
    }

    /// Narrows a total's interval: it takes no less than its parts do, shared among all vCPUs.
    fn hold_above(&mut self, parts: &[FunctionTrend], cpus: f64) {
        let parts = parts.iter().filter_map(|part| part.trend.predicted());
        let least = parts.map(|part| part.estimate.low).sum::<f64>() / cpus;
        if let Ok(Prediction { estimate, .. }) = &mut self.prediction {
            estimate.low = estimate.low.max(least.min(estimate.value));
        }
    }
}

#[derive(Clone, Copy)]
struct Fitter {
    over: Over,
    smallest: f64,
    goal: f64,
}

impl Fitter {
    /// Each of `values` is a run's size, its value, and what one sample of that stands for.
    fn trend(self, values: impl Iterator<Item = (f64, f64, f64)>) -> Trend {
        let point = |(size, value, quantum)| {
            ((size, value), Point { n: self.over.n(size), value, quantum })
        };
        let (runs, points): (Vec<_>, Vec<_>) = values.map(point).unzip();
        let largest = runs.iter().map(|(size, _)| *size).fold(0.0, f64::max);
        let latest: Vec<_> = runs.iter().filter(|(size, _)| *size == largest).collect();
        let now = latest.iter().map(|(_, value)| value).sum::<f64>() / latest.len().max(1) as f64;
        let prediction = Fit::checked(&points).map(|fit| {
            let at = |size| fit.predict(self.over.n(size));
            let sizes = (0..=32).map(|step| {
                self.smallest * (self.goal / self.smallest).powf(f64::from(step) / 32.0)
            });
            let curve = sizes.map(|size| (size, at(size).value)).collect();
            Prediction { shape: fit.shape(), estimate: at(self.goal), curve }
        });
        Trend { runs, now, prediction }
    }

    /// A function that is worse than linear may be too small to show in the total yet. So such
    /// functions are taken out of the total, and added again to what is predicted for the rest.
    fn total(self, measured: Trend, functions: &[FunctionTrend]) -> Trend {
        let trends = || functions.iter().map(|function| &function.trend);
        let steep: Vec<_> =
            trends().filter(|t| t.predicted().is_some_and(|p| p.shape.power > 1.0)).collect();
        // Several vCPUs spend more time in functions than passes.
        let share = (measured.now / trends().map(|trend| trend.now).sum::<f64>()).min(1.0);
        let rest = measured.runs.iter().enumerate().map(|(run, &(size, total))| {
            (size, total - share * steep.iter().map(|trend| trend.runs[run].1).sum::<f64>(), 0.0)
        });
        let prediction = self.trend(rest).prediction.map(|mut sum| {
            let mut largest = sum.estimate.value;
            for Prediction { shape, estimate, curve } in steep.iter().filter_map(|t| t.predicted())
            {
                sum.estimate.value += share * estimate.value;
                sum.estimate.low += share * estimate.low;
                sum.estimate.high += estimate.high;
                sum.curve.iter_mut().zip(curve).for_each(|(sum, part)| sum.1 += share * part.1);
                if share * estimate.value > largest {
                    (largest, sum.shape) = (share * estimate.value, *shape);
                }
            }
            sum
        });
        Trend { prediction, ..measured }
    }
}

impl Forecast {
    /// Returns `None` if no run has a profile.
    pub fn of(labels: Labels, runs: &[&Run], over: Over, goal: u64) -> Option<Self> {
        let figure = |run: &Run, name: &str| run.figures.get(name).copied().unwrap_or(0.0);
        let size = |run: &Run| figure(run, over.figure()).max(1.0);
        let largest = runs.iter().map(|run| size(run)).fold(0.0, f64::max);
        let (mut profiled, mut stacks) = (Vec::new(), Folded::default());
        for &run in runs {
            match run.profile() {
                Ok(profile) => {
                    profiled.push((run, profile.own_times()));
                    stacks = if size(run) == largest { profile } else { stacks };
                }
                Err(error) => say!("0sim: left out {}: {error:#}", run.name),
            }
        }
        let runs: Vec<_> = profiled.iter().map(|(run, _)| *run).collect();
        let sizes = BTreeSet::from_iter(runs.iter().map(|run| size(run) as u64));
        let fitter = Fitter { over, smallest: *sizes.first()? as f64, goal: goal as f64 };

        let all: BTreeSet<_> = profiled.iter().flat_map(|(_, times)| times.keys()).collect();
        let of_function = |function: &Function| {
            let values = profiled.iter().map(|(run, times)| {
                (
                    size(run),
                    times.get(function).copied().unwrap_or(0.0),
                    figure(run, "profile.interval_s"),
                )
            });
            FunctionTrend {
                function: function.clone(),
                callers: Vec::new(),
                trend: fitter.trend(values),
            }
        };
        let mut functions: Vec<_> = all.into_iter().map(of_function).collect();
        let of_figure = |name: &str| {
            fitter.trend(
                runs.iter().filter_map(|run| Some((size(run), *run.figures.get(name)?, 0.0))),
            )
        };
        let totals = runs.iter().map(|run| (size(run), figure(run, "profile.subject_s"), 0.0));
        let mut total = fitter.total(fitter.trend(totals), &functions);
        let cpus = runs.iter().map(|run| figure(run, Over::Cpus.figure())).fold(1.0, f64::max);
        total.hold_above(&functions, if over == Over::Cpus { fitter.goal } else { cpus });

        let outlook = |FunctionTrend { function, trend, .. }: &FunctionTrend| {
            (function.clone(), trend.predicted().map(|p| (p.shape, p.estimate)))
        };
        let outlooks = functions.iter().map(outlook).collect();

        let busy: f64 = functions.iter().map(|function| function.trend.now).sum();
        let rank =
            |f: &FunctionTrend| (f.trend.value().is_some(), f.trend.value().unwrap_or(f.trend.now));
        functions.sort_by(|a, b| rank(b).0.cmp(&rank(a).0).then(rank(b).1.total_cmp(&rank(a).1)));
        let kept = functions.into_iter().enumerate().filter(|(place, f)| match f.trend.value() {
            Some(_) => *place < MAX_FUNCTIONS,
            None => f.trend.now >= NOTABLE * busy,
        });
        let with_callers = |(_, f): (_, FunctionTrend)| FunctionTrend {
            callers: stacks.callers(&f.function),
            ..f
        };

        let metrics =
            runs::main_metrics(runs.iter().copied()).into_iter().filter(|name| !name.contains('.'));
        Some(Self {
            labels,
            over,
            sizes: sizes.into_iter().collect(),
            goal,
            subject: runs.first()?.profiled.clone()?,
            total,
            functions: kept.map(with_callers).collect(),
            outlooks,
            metrics: metrics
                .take(MAX_METRICS)
                .map(|name| (name.clone(), of_figure(&name)))
                .collect(),
            doubts: runs.iter().flat_map(|run| run.doubts.clone()).collect(),
        })
    }

    /// The function that grows and will take the most time, if any will matter.
    pub fn finding(&self) -> Option<&FunctionTrend> {
        let all: f64 = self.functions.iter().map(|f| f.trend.value().unwrap_or(f.trend.now)).sum();
        self.functions.iter().find(|function| {
            function
                .trend
                .predicted()
                .is_some_and(|p| p.shape.grows() && p.estimate.value >= DOMINANT * all)
        })
    }
}
