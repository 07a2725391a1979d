//! Formats comparisons as CSV, with a line for each metric of each comparison and no rounding.

use anyhow::Result;
use zerosim_model::sweep::describe;

use crate::comparison::{Comparison, Row};
use crate::facts::ALWAYS;
use crate::stats::Summary;

const HEADER: &str = "labels,a,b,metric,a_runs,a_median,a_low,a_high,a_confidence,\
    b_runs,b_median,b_low,b_high,b_confidence,change,shift_low,shift_high,p,verdict,\
    a_engine,b_engine,a_kernel,b_kernel,a_command,b_command,a_verdict,b_verdict,differences\n";

pub fn render(comparisons: &[Comparison]) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::from(HEADER));
    let side = |s: &Summary| (s.runs, s.median, s.low, s.high, s.confidence);
    for comparison in comparisons {
        let basics =
            ALWAYS.map(|name| &comparison.facts[name]).map(|f| [as_text(&f.a), as_text(&f.b)]);
        let others = comparison.facts.iter().skip(ALWAYS.len()).map(|(name, fact)| fact.line(name));
        let others: Vec<_> = comparison.baseline_note.iter().cloned().chain(others).collect();
        let differences = as_text(&others.join("; "));
        for Row { metric, a, b, change, shift_low, shift_high, p, verdict, .. } in &comparison.rows
        {
            let names = [&describe(&comparison.labels), &comparison.a, &comparison.b, metric];
            let names = names.map(|name| as_text(name));
            writer.serialize((
                names,
                side(a),
                side(b),
                change,
                shift_low,
                shift_high,
                p,
                verdict,
                &basics,
                &differences,
            ))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Makes a name safe for a spreadsheet, which would run one that starts with `=` or the like as a
/// formula.
fn as_text(name: &str) -> String {
    let name = name.replace(char::is_control, " ");
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}
