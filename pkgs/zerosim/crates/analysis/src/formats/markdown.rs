//! Formats comparisons as GitHub's Markdown.

use zerosim_model::sweep::describe;

use super::{HEADINGS, notes};
use crate::comparison::Comparison;

pub fn render(comparisons: &[Comparison], alpha: f64) -> String {
    let row = |cells: [String; 4]| format!("| {} |", cells.map(|cell| escape(&cell)).join(" | "));
    let mut lines = Vec::new();
    for comparison in comparisons {
        if !comparison.labels.is_empty() {
            lines.push(format!("### {}\n", escape(&describe(&comparison.labels))));
        }
        lines.extend(comparison.preamble().iter().map(|line| format!("- {}", escape(line))));
        lines.extend([String::new(), row(HEADINGS.map(Into::into)), "|---|--:|--:|---|".into()]);
        lines.extend(comparison.rows.iter().map(|each| row(each.cells())));
        lines.push(String::new());
    }
    lines.extend(notes(comparisons, alpha).iter().map(|note| escape(note)));
    lines.join("\n") + "\n"
}

fn escape(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| {
        let backslash = "\\`*_[]<>|&~!#$@".contains(c).then_some('\\');
        backslash.into_iter().chain([if c.is_control() { ' ' } else { c }])
    });
    escaped.collect()
}
