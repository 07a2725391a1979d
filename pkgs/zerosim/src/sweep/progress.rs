//! How far a sweep has got, and how long the rest may take.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use zerosim_model::result::Outcome;
use zerosim_model::sweep::{Cell, Labels};

use super::cell::{self, Brief};

#[derive(Default, Serialize)]
pub struct Tally {
    pub total: usize,
    /// How many cells have an answer, good or not.
    pub done: usize,
    /// How many of the answers have an outcome other than `ok`.
    pub failed: usize,
    /// For each variant: how many of its cells are left, and the wall times of the others.
    #[serde(skip)]
    variants: HashMap<Labels, (usize, Vec<f64>)>,
}

impl Tally {
    /// Counts the answers in `dir`, and also returns the cells that have none.
    pub fn of<'a>(dir: &Path, cells: impl Iterator<Item = &'a Cell>) -> (Self, Vec<&'a Cell>) {
        let (mut tally, mut missing) = (Self::default(), Vec::new());
        for cell in cells {
            tally.expect(cell);
            match cell::answer(dir, cell) {
                Some(brief) => tally.add(cell, Some(&brief)),
                None => missing.push(cell),
            }
        }
        (tally, missing)
    }

    fn expect(&mut self, cell: &Cell) {
        self.total += 1;
        self.variants.entry(cell.labels.clone()).or_default().0 += 1;
    }

    pub fn add(&mut self, cell: &Cell, answer: Option<&Brief>) {
        let (left, times) = self.variants.entry(cell.labels.clone()).or_default();
        *left -= 1;
        times.extend(answer.map(|brief| brief.time.wall_s));
        self.done += usize::from(answer.is_some());
        self.failed += usize::from(answer.is_some_and(|brief| brief.outcome != Outcome::Ok));
    }

    /// Estimates the wall time that is left. A variant that has not run yet is taken for an average
    /// one.
    pub fn seconds_left(&self) -> Option<f64> {
        let mean = |times: &[f64]| {
            (!times.is_empty()).then(|| times.iter().sum::<f64>() / times.len() as f64)
        };
        let known: Vec<_> = self.variants.values().filter_map(|(_, times)| mean(times)).collect();
        let usual = mean(&known)?;
        let each = |(left, times): &(usize, Vec<f64>)| *left as f64 * mean(times).unwrap_or(usual);
        Some(self.variants.values().map(each).sum())
    }
}

/// Formats a time to the second, or to the minute if it is ten minutes or more.
pub fn roughly(seconds: f64) -> String {
    let seconds = seconds.round().min(1e12) as u64;
    let seconds = if seconds >= 600 { (seconds + 30) / 60 * 60 } else { seconds };
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

/// Shows a sweep's progress: a line for each cell that ends and, on a terminal, one that ticks for
/// the cell that runs.
pub struct Display(ProgressBar);

impl Display {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("0sim: {prefix} {elapsed} {wide_msg}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self(bar)
    }

    pub fn running(&self, cell: &Cell, number: usize, tally: &Tally) {
        let left = tally.seconds_left().map(|left| format!(", about {} left", roughly(left)));
        let prefix = format!("[{number}/{}{}]", tally.total, left.unwrap_or_default());
        if self.0.is_hidden() {
            return self.say(&format!("{prefix} {cell}"));
        }
        self.0.set_prefix(prefix);
        self.0.set_message(cell.to_string());
        self.0.reset_elapsed();
        self.0.enable_steady_tick(Duration::from_secs(1));
    }

    /// Prints a line. Errors are ignored, since a sweep goes on when its terminal has gone.
    pub fn say(&self, line: &str) {
        let _ = self.0.suspend(|| writeln!(io::stderr(), "0sim: {line}"));
    }

    pub fn close(&self) {
        self.0.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_goes_by_each_variants_own_runs() {
        let cell =
            |size: &str| Cell { labels: vec![("memory".into(), size.into())], ..Cell::default() };
        let took = |wall_s: f64| -> Brief {
            let record = serde_json::json!({
                "outcome": "ok", "time": { "wall_s": wall_s }, "provenance": { "argv": [] },
            });
            serde_json::from_value(record).unwrap()
        };
        let mut tally = Tally::default();
        ["1G", "1G", "1G", "1T", "1T"].iter().for_each(|size| tally.expect(&cell(size)));
        assert_eq!(tally.seconds_left(), None);
        tally.add(&cell("1G"), Some(&took(10.0)));
        assert_eq!(tally.seconds_left(), Some(40.0));
        tally.add(&cell("1T"), Some(&took(900.0)));
        assert_eq!(tally.seconds_left().map(roughly).as_deref(), Some("15m"));
    }
}
