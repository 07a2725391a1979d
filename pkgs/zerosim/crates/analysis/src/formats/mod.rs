//! Formats comparisons as text for a mailing list, a web page, a spreadsheet or a program.

mod csv;
mod markdown;
mod table;

use anyhow::Result;
use clap::ValueEnum;

use crate::comparison::{Comparison, Row, Verdict};
use crate::stats::Summary;

#[derive(Clone, Copy, ValueEnum)]
pub enum TableFormat {
    Table,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
}

pub fn render(format: TableFormat, comparisons: &[Comparison], alpha: f64) -> Result<String> {
    Ok(match format {
        TableFormat::Table => table::render(comparisons, alpha),
        TableFormat::Markdown => markdown::render(comparisons, alpha),
        TableFormat::Csv => csv::render(comparisons)?,
        TableFormat::Json => {
            let all =
                serde_json::json!({ "format": 1, "alpha": alpha, "comparisons": comparisons });
            format!("{all:#}\n")
        }
    })
}

impl Comparison {
    /// What A and B are, what they ran, and how else they differ.
    pub fn preamble(&self) -> Vec<String> {
        let facts = self.facts.iter().map(|(name, fact)| fact.line(name));
        let note = self.baseline_note.iter().map(|note| note.replace(char::is_control, " "));
        self.sides().into_iter().chain(note).chain(facts).collect()
    }

    fn sides(&self) -> [String; 2] {
        let most = |side: fn(&Row) -> usize| self.rows.iter().map(side).max().unwrap_or(0);
        [("A", &self.a, most(|row| row.a.runs)), ("B", &self.b, most(|row| row.b.runs))].map(
            |(side, name, runs)| {
                let (name, s) =
                    (name.replace(char::is_control, " "), if runs == 1 { "" } else { "s" });
                format!("{side}: {name} ({runs} run{s})")
            },
        )
    }
}

pub const HEADINGS: [&str; 4] = ["metric", "A", "B", "B against A"];

impl Row {
    pub fn cells(&self) -> [String; 4] {
        [self.metric.clone(), self.median(&self.a), self.median(&self.b), self.difference()]
    }

    fn median(&self, side: &Summary) -> String {
        let spread = reach(side.median, side.low, side.high) / side.median.abs();
        let median = self.unit.show(side.median);
        match side.runs > 1 && spread.is_finite() {
            true => format!("{median} ±{}", percent(spread)),
            false => median,
        }
    }

    fn difference(&self) -> String {
        let shift = self.b.median - self.a.median;
        let sign = if shift < 0.0 { '-' } else { '+' };
        let size = self.change.map_or(self.unit.show(shift.abs()), |c| percent(c.abs()));
        let p = if self.p < 0.001 { "p<0.001".into() } else { format!("p={:.3}", self.p) };
        match (self.verdict, self.change, self.shift_low.zip(self.shift_high)) {
            (Verdict::NoDetectableDifference, ..) => "no detectable difference".into(),
            (Verdict::TooFewRuns, ..) => format!("{sign}{size}, too few runs"),
            (_, Some(_), Some((low, high))) => {
                let spread = percent(reach(shift, low, high) / self.a.median.abs());
                format!("{sign}{size} ±{spread} {p}")
            }
            _ => format!("{sign}{size} {p}"),
        }
    }
}

/// Returns the distance from `from` to the further end of an interval.
fn reach(from: f64, low: f64, high: f64) -> f64 {
    (from - low).max(high - from)
}

/// Formats a fraction as a percentage of at most six characters.
fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.005 => "0.00%".into(),
        size @ ..0.995 => format!("{size:.2}%"),
        size @ ..99.95 => format!("{size:.1}%"),
        size @ ..99_999.5 => format!("{size:.0}%"),
        size => format!("{size:.0e}%"),
    }
}

/// Returns the footnotes, which say how to read the figures and what makes them doubtful.
pub fn notes(comparisons: &[Comparison], alpha: f64) -> Vec<String> {
    let mut notes = vec![format!(
        "Medians, ± the further end of a 95% interval (under six runs, of their range). A \
         difference has p ≤ {alpha} in a rank test, and its ± is of the matching interval."
    )];
    let mut rows = comparisons.iter().flat_map(|comparison| &comparison.rows);
    if rows.any(|row| row.verdict == Verdict::TooFewRuns) {
        let orders = |n: u32| (1..=n).map(|k| f64::from(n + k) / f64::from(k)).product::<f64>();
        let enough = (1..).find(|&n| 2.0 / orders(n) <= alpha).unwrap_or_default();
        notes.push(format!("It takes {enough} runs of each to show one."));
    }
    let doubts = comparisons.iter().flat_map(|comparison| &comparison.doubts);
    let doubts: std::collections::BTreeSet<_> = doubts.collect();
    notes.extend(doubts.iter().take(5).map(|doubt| format!("Doubtful: {doubt}.")));
    notes
}
