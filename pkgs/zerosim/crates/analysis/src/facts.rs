//! What the two sides of a comparison ran, and all that differs between them.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use zerosim_model::result::kernel_events;

use crate::run::Run;
use crate::traits::{describe_engine, short};

/// The facts that every comparison shows, even if its sides agree on them.
pub const ALWAYS: [&str; 4] = ["engine", "kernel", "command", "verdict"];
const UNKNOWN: &str = "unknown";

#[derive(Serialize)]
pub struct Fact {
    pub a: String,
    pub b: String,
}

/// A comparison's facts by name: those of [`ALWAYS`] first, and then whatever else differs.
pub type Facts = IndexMap<String, Fact>;

/// A run's value for one of [`ALWAYS`].
pub fn basic(run: &Run, name: &str) -> String {
    match name {
        "verdict" => run.verdict.as_deref().unwrap_or(UNKNOWN).into(),
        "engine" => describe_engine(run.value(name).unwrap_or(UNKNOWN)),
        _ => run.value(name).unwrap_or(UNKNOWN).into(),
    }
}

fn one_of(values: impl Iterator<Item = String>) -> String {
    let mut values: IndexSet<_> = values.collect();
    values.sort();
    let more = if values.len() > 4 { " or others" } else { "" };
    values.into_iter().take(4).collect::<Vec<_>>().join(" or ") + more
}

pub fn of(a: &[&Run], b: &[&Run]) -> Facts {
    let both = |value: &dyn Fn(&[&Run]) -> String| Fact { a: value(a), b: value(b) };
    let mut facts = Facts::new();
    for name in ALWAYS {
        facts.insert(name.into(), both(&|runs| one_of(runs.iter().map(|run| basic(run, name)))));
    }

    let is_known = |runs: &[&Run], name| runs.iter().any(|run| run.value(name).is_some());
    let names: IndexSet<_> = a.iter().flat_map(|run| run.traits.keys().rev()).collect();
    // The command already says which workload.
    for name in names.into_iter().filter(|name| is_known(b, name) && *name != "workload") {
        let value = |run: &&Run| {
            Some(Some(run.value(name)?).filter(|v| !v.is_empty()).unwrap_or("not set").into())
        };
        let fact = both(&|runs| one_of(runs.iter().filter_map(value)));
        if fact.a != fact.b {
            facts.entry(name.clone()).or_insert(fact);
        }
    }
    if facts.keys().any(|name| name.starts_with("digest of ")) {
        facts.shift_remove("inputs-digest");
    }

    if a.iter().chain(b).any(|run| !run.kernel_events.is_empty()) {
        let tally = |runs: &[&Run]| {
            let events: Vec<_> = runs.iter().flat_map(|run| run.kernel_events.clone()).collect();
            short(&kernel_events::tally(&events).unwrap_or("none".into()))
        };
        facts.insert("kernel events".into(), both(&tally));
    }
    facts
}

impl Fact {
    pub fn differs(&self) -> bool {
        self.a != self.b
    }

    pub fn line(&self, name: &str) -> String {
        match self.differs() {
            true => format!("{name}: {} in A, but {} in B", self.a, self.b),
            false => format!("{name}: {}", self.a),
        }
    }
}
