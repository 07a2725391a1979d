//! Formats comparisons as plain text, in the 72 columns of a mail or a commit message.

use zerosim_model::sweep::describe;

use super::{HEADINGS, notes};
use crate::comparison::Comparison;

const WIDTH: usize = 72;
const NAME: usize = 18;
const MEDIAN: usize = 14;

pub fn render(comparisons: &[Comparison], alpha: f64) -> String {
    let mut lines = Vec::new();
    for comparison in comparisons {
        lines.extend(Some(describe(&comparison.labels)).filter(|text| !text.is_empty()));
        lines.extend(comparison.preamble());
        lines.extend(row(HEADINGS.map(Into::into)));
        lines.extend(comparison.rows.iter().flat_map(|each| row(each.cells())));
        lines.push(String::new());
    }
    lines.extend(notes(comparisons, alpha));
    lines.iter().map(|line| textwrap::fill(line, WIDTH) + "\n").collect()
}

/// Lays out one row of the table. A long name gets a line to itself.
fn row([name, a, b, difference]: [String; 4]) -> Vec<String> {
    let line = |name: &str| {
        let a = format!("{a:>width$}", width = (NAME + MEDIAN - 1).saturating_sub(name.len() + 1));
        format!("{name} {a} {b:>MEDIAN$}  {difference}")
    };
    match name.len() + a.chars().count() < NAME + MEDIAN - 1 {
        true => vec![line(&name)],
        false => vec![name, line("")],
    }
}
