//! Collects the warnings and facts that a sweep prints for its runs, which are quiet themselves.

use std::collections::HashSet;

use indexmap::IndexSet;
use zerosim_analysis::traits::{describe_command, describe_engine, short};
use zerosim_model::spec::keys;
use zerosim_model::sweep::Cell;
use zerosim_model::text::tame;

use super::cell::Brief;

const MAX_EVENTS_SHOWN: usize = 3;
const MAX_VALUES_SHOWN: usize = 10;

#[derive(Default)]
pub struct Notices {
    said: HashSet<String>,
    engines: IndexSet<String>,
    kernels: IndexSet<String>,
    commands: IndexSet<String>,
    verdicts: IndexSet<String>,
}

impl Notices {
    /// Returns the lines to print for a run. A warning or a doubt is printed only for the first run
    /// that has it.
    pub fn of(&mut self, cell: &Cell, brief: &Brief) -> Vec<String> {
        self.engines
            .extend(brief.platform.engine.map(|engine| describe_engine(&engine.to_string())));
        self.kernels.insert(short(&brief.target.kernel));
        self.commands.extend(keys::parse(&cell.args).map(|args| describe_command(&args.stored())));
        self.verdicts.insert(short(&brief.clock.verdict));

        let events = brief.kernel_events.iter().take(MAX_EVENTS_SHOWN);
        let events = events.map(|event| format!("kernel: {event}"));
        let warnings = brief.warnings.iter().map(|warning| format!("warning: {warning}"));
        let doubts = brief.clock.doubts.iter().map(|doubt| format!("doubt: {doubt}"));
        let new = warnings.chain(doubts).filter(|line| self.said.insert(line.clone()));
        events.chain(new).map(|line| format!("{cell}: {}", tame(&line))).collect()
    }

    /// Returns the closing lines, which list the runs' engines, kernels, commands and verdicts.
    pub fn summary(&self) -> Vec<String> {
        let all = [
            ("engine", &self.engines),
            ("kernel", &self.kernels),
            ("command", &self.commands),
            ("verdict", &self.verdicts),
        ];
        let lines = all.into_iter().flat_map(|(name, values)| {
            values.iter().take(MAX_VALUES_SHOWN).map(move |value| format!("{name:<8} {value}"))
        });
        lines.collect()
    }
}
