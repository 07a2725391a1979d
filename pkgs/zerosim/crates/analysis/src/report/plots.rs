//! Which plots a report has, and what is on each.

use indexmap::IndexMap;
use zerosim_model::sweep::{Labels, describe};
use zerosim_model::units::Unit;

use super::chart::{Axis, Chart, Line, MAX_LINES, Scale, Style};
use super::columns::Column;
use super::digest::{Digest, Points, Series};
use crate::growth::Curve;
use crate::run::Run;
use crate::stats::Sample;

/// The most metrics that are plotted. The tables and `0sim compare` have the rest.
pub const MAX_METRICS: usize = 40;
const ROWS: usize = 16;
/// A line with no more points than this has a dot at each.
const FEW_POINTS: usize = 32;

pub const NS: Unit = Unit::Time { ns: 1.0 };

fn axis(name: &str, unit: Unit, scale: Scale) -> Axis {
    Axis { name: name.into(), unit, scale }
}

fn line(labels: &Labels, path: &Points, dots: &Points) -> Line {
    Line { name: describe(labels), path: path.clone(), dots: dots.clone() }
}

/// Spreads lines over as many charts as it takes to tell them apart.
fn charts(title: &str, x: Axis, y: Axis, style: Style, mut lines: Vec<Line>) -> Vec<Chart> {
    lines.retain(|line| !line.path.is_empty() || !line.dots.is_empty());
    let most = if style == Style::Lines { MAX_LINES } else { ROWS.max(MAX_LINES) };
    let parts = lines.len().div_ceil(most);
    let chart = |(index, lines): (usize, &[Line])| {
        let part = if parts > 1 { format!(" ({} of {parts})", index + 1) } else { String::new() };
        let (x, y, lines) = (x.clone(), y.clone(), lines.into());
        Chart { title: format!("{title}{part}"), x, y, style, lines }
    };
    lines.chunks(most).enumerate().map(chart).collect()
}

pub fn of_samples(digests: &[Digest]) -> Vec<Chart> {
    let mut files = IndexMap::<_, Vec<(&Labels, &Series)>>::new();
    for digest in digests {
        for (name, series) in &digest.series {
            files.entry((name, series.measure)).or_default().push((&digest.labels, series));
        }
    }
    let (mut all, none) = (Vec::new(), Points::new());
    for ((name, measure), series) in files {
        let y = axis(measure, Unit::of(measure), Scale::Log);
        let title = format!("{name}: latency against memory filled");
        let x =
            axis("memory filled (lines are means, and dots maxima)", Unit::Bytes, Scale::Linear);
        let lines = series.iter().map(|(labels, s)| line(labels, &s.mean, &s.max)).collect();
        all.extend(charts(&title, x, y.clone(), Style::Lines, lines));

        let x = axis("percentile", Unit::None, Scale::Rarity);
        let lines = series.iter().map(|(labels, s)| line(labels, &s.tail, &none)).collect();
        all.extend(charts(&format!("{name}: tail distribution"), x, y, Style::Lines, lines));
    }

    let time = axis("target time since the command's start", NS, Scale::Linear);
    for digest in digests.iter().filter(|digest| !digest.orders.is_empty()) {
        let order = |(order, path): (usize, &Points)| Line {
            name: format!("order {order}"),
            path: path.clone(),
            dots: Points::new(),
        };
        let title = format!("Fragmentation over time: {}", describe(&digest.labels));
        all.push(Chart {
            title: title.trim_end_matches([':', ' ']).into(),
            x: time.clone(),
            y: axis("free memory", Unit::Bytes, Scale::Linear),
            style: Style::Stacked,
            lines: digest.orders.iter().enumerate().map(order).collect(),
        });
    }
    let mut over_time = |title, y, points: fn(&Digest) -> &Points| {
        let lines = digests.iter().map(|digest| line(&digest.labels, points(digest), &none));
        all.extend(charts(title, time.clone(), y, Style::Lines, lines.collect()));
    };
    over_time("Available memory", axis("MemAvailable", Unit::Bytes, Scale::Linear), |d| {
        &d.available
    });
    over_time("Memory pressure", axis("% of time stalled", Unit::None, Scale::Linear), |d| {
        &d.pressure
    });
    over_time("Huge pages", axis("in huge pages", Unit::Bytes, Scale::Linear), |d| &d.huge);
    all.extend(of_other_files(digests));
    all
}

fn of_other_files(digests: &[Digest]) -> Vec<Chart> {
    let mut plots = IndexMap::<_, Vec<Line>>::new();
    for digest in digests {
        for (file, columns) in &digest.others {
            for Column { x, y, points } in columns {
                let dots = if points.len() <= FEW_POINTS { points } else { &Points::new() };
                plots.entry((file, x, y)).or_default().push(line(&digest.labels, points, dots));
            }
        }
    }
    let plot = |((file, x, y), lines): ((&String, &String, &String), _)| {
        let [x_axis, y_axis] = [x, y].map(|name| axis(name, Unit::of(name), Scale::Linear));
        charts(&format!("{file}: {y} against {x}"), x_axis, y_axis, Style::Lines, lines)
    };
    plots.into_iter().take(MAX_METRICS).flat_map(plot).collect()
}

pub fn against_size(metric: &str, curves: &IndexMap<Labels, Curve>) -> Vec<Chart> {
    let lines = curves.iter().map(|(labels, curve)| {
        let runs = curve.iter().flat_map(|(size, runs)| runs.values().iter().map(|&y| (*size, y)));
        line(
            labels,
            &curve.iter().map(|(size, runs)| (*size, runs.median())).collect(),
            &runs.collect(),
        )
    });
    let x = axis("target memory (lines are medians, and dots runs)", Unit::Bytes, Scale::Linear);
    let y = axis(metric, Unit::of(metric), Scale::Linear);
    charts(&format!("{metric} against size"), x, y, Style::Lines, lines.collect())
}

/// Charts a metric with a bar for each variant. There is no chart if every run has the same figure.
pub fn by_variant(metric: &str, variants: &IndexMap<&Labels, Vec<&Run>>) -> Vec<Chart> {
    let sample = |runs: &[&Run]| {
        Sample::new(
            runs.iter().filter(|r| r.is_ok()).filter_map(|r| r.figures.get(metric).copied()),
        )
    };
    let samples: Vec<_> =
        variants.iter().filter_map(|(l, runs)| Some((*l, sample(runs)?))).collect();
    let mut values = samples.iter().flat_map(|(_, sample)| sample.values());
    if values.next().is_none_or(|first| values.all(|value| value == first)) {
        return Vec::new();
    }
    let lines = samples.iter().map(|(labels, runs)| {
        line(
            labels,
            &vec![(runs.median(), 0.0)],
            &runs.values().iter().map(|&x| (x, 0.0)).collect(),
        )
    });
    let x = axis("bars are medians, and dots runs", Unit::of(metric), Scale::Linear);
    charts(metric, x, axis("", Unit::None, Scale::Linear), Style::Bars, lines.collect())
}
