//! The body of the report's page.

use maud::{Markup, PreEscaped, html};
use zerosim_model::sweep::describe;
use zerosim_model::text::tame;
use zerosim_model::units;

use crate::comparison::{ALPHA, Comparison, Verdict};
use crate::facts::{self, ALWAYS};
use crate::formats::{HEADINGS, notes};
use crate::run::Run;
use crate::runs;

const MAX_EVENTS: usize = 200;
const COLUMNS: [(&str, &str); 4] = [
    ("Target time", "time.target_s"),
    ("Wall time", "time.wall_s"),
    ("Touched", "memory.touched_bytes"),
    ("Platform's peak", "memory.platform_peak_bytes"),
];

pub struct Page<'a> {
    pub runs: &'a [Run],
    pub left_out: &'a [(String, String)],
    pub flags: &'a [String],
    pub comparisons: &'a [Comparison],
    /// The file name and the SVG of each plot.
    pub plots: &'a [(String, String)],
}

impl Page<'_> {
    pub fn body(&self) -> Markup {
        let outcomes = runs::group(self.runs, |run| &run.outcome);
        let outcomes = outcomes.iter().map(|(outcome, runs)| format!("{} {outcome}", runs.len()));
        html! {
            p { "Runs: " (outcomes.collect::<Vec<_>>().join(", ")) ". Times are the target's." }
            (self.what_ran())
            (self.warnings())
            (self.kernel_events())
            @if !self.plots.is_empty() {
                h2 { "Plots" }
                div.plots {
                    @for (name, svg) in self.plots {
                        figure { (PreEscaped(svg)) figcaption { (name) } }
                    }
                }
            }
            @if !self.comparisons.is_empty() {
                h2 { "Comparisons" }
                @for comparison in self.comparisons { (table(comparison)) }
                @for note in notes(self.comparisons, ALPHA) { p.note { (note) } }
            }
            h2 { "Runs" }
            (self.all_runs())
        }
    }

    fn what_ran(&self) -> Markup {
        let kinds = runs::group(self.runs, |run| ALWAYS.map(|name| facts::basic(run, name)));
        html! {
            div.wide { table {
                tr { th.figure { "Runs" } th { "Engine" } th { "Kernel" } th { "Command" } th { "Verdict" } }
                @for (facts, runs) in &kinds {
                    tr { td.figure { (runs.len()) } @for fact in facts { td { (fact) } } }
                }
            } }
        }
    }

    /// Each text that some runs have, with how many do. The commonest come first.
    fn commonest(&self, texts: fn(&Run) -> &[String]) -> Vec<(&String, usize)> {
        let mut counts = indexmap::IndexMap::<_, usize>::new();
        self.runs.iter().flat_map(texts).for_each(|text| *counts.entry(text).or_default() += 1);
        counts.sorted_by(|_, a, _, b| b.cmp(a)).take(10).collect()
    }

    fn kernel_events(&self) -> Markup {
        let events =
            self.runs.iter().flat_map(|run| std::iter::repeat(run).zip(&run.kernel_events));
        let events: Vec<_> = events.collect();
        html! {
            @if !events.is_empty() { h2 { "Kernel events" } }
            @for (run, event) in events.iter().take(MAX_EVENTS) {
                details {
                    summary.bad {
                        (run.name) ": " (event)
                        @if event.count > 1 { ", and " (event.count - 1) " more" }
                    }
                    pre { (tame(event.trace.as_deref().unwrap_or("The kernel printed no trace."))) }
                }
            }
            @if events.len() > MAX_EVENTS { p.note { "The rest are in each run's result.json." } }
        }
    }

    fn warnings(&self) -> Markup {
        html! {
            @for flag in self.flags { p.flag { (flag) } }
            @for (doubt, count) in self.commonest(|run| &run.doubts) {
                p.doubt { "Doubtful in " (count) " of " (self.runs.len()) ": " (doubt) }
            }
            @for (warning, count) in self.commonest(|run| &run.warnings) {
                p.doubt { "Warning in " (count) " of " (self.runs.len()) ": " (warning) }
            }
            @for (name, why) in self.left_out { p.doubt { "Left out " (name) ": " (why) } }
        }
    }

    fn all_runs(&self) -> Markup {
        html! {
            div.wide { table {
                tr {
                    th { "Result" } th { "Outcome" } th { "Verdict" }
                    @for (heading, _) in COLUMNS { th.figure { (heading) } }
                }
                @for run in self.runs {
                    tr {
                        td { (run.name) div.note { (describe(&run.labels)) } }
                        td.bad[!run.is_ok()] {
                            (run.outcome)
                            @if let Some(message) = &run.message { div.note { (message) } }
                        }
                        td { (facts::basic(run, "verdict")) }
                        @for (_, name) in COLUMNS {
                            td.figure {
                                @if let Some(&value) = run.figures.get(name) { (units::show(name, value)) }
                            }
                        }
                    }
                }
            } }
        }
    }
}

fn table(comparison: &Comparison) -> Markup {
    let is_figure = |column| matches!(column, 1 | 2);
    html! {
        @if !comparison.labels.is_empty() { h3 { (describe(&comparison.labels)) } }
        p { @for side in comparison.preamble() { (side) br; } }
        div.wide { table {
            tr { @for (at, heading) in HEADINGS.iter().enumerate() { th.figure[is_figure(at)] { (heading) } } }
            @for row in &comparison.rows {
                tr.different[row.verdict == Verdict::Different] {
                    @for (at, cell) in row.cells().iter().enumerate() { td.figure[is_figure(at)] { (cell) } }
                }
            }
        } }
    }
}
