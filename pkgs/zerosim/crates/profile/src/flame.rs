//! Draws flame graphs as SVG.

use std::collections::BTreeSet;

use anyhow::Result;
use inferno::flamegraph::{self, Options};

use crate::folded::Folded;

pub fn graph(title: &str, folded: &Folded) -> Result<String> {
    draw(title, &folded.to_string())
}

/// A graph in the shape of `b`, which is red where `b` takes longer than `a`, and blue where not.
pub fn difference(title: &str, a: &Folded, b: &Folded) -> Result<String> {
    let stacks: BTreeSet<_> = a.0.keys().chain(b.0.keys()).collect();
    let line = |stack: &String| {
        let [a, b] = [a, b].map(|side| side.0.get(stack).copied().unwrap_or(0));
        format!("{stack} {a} {b}\n")
    };
    draw(title, &stacks.into_iter().map(line).collect::<String>())
}

fn draw(title: &str, lines: &str) -> Result<String> {
    let mut options = Options::default();
    (options.title, options.count_name) = (title.replace(char::is_control, " "), "ns".into());
    (options.deterministic, options.min_width) = (true, 0.05);
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.lines(), &mut svg)?;
    Ok(String::from_utf8(svg)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        let mut folded = Folded::default();
        folded.add("main;</title><script>alert(1)</script>", 5);
        let svg = graph("<b>", &folded).unwrap();
        assert!(svg.contains("&lt;script&gt;alert(1)") && !svg.contains("<b>"));
    }
}
