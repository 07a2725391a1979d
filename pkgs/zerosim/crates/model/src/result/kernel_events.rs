//! The troubles that a target's kernel has reported, as a result lists them.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const FIELD: &str = "kernel_events";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    HungTask,
    SoftLockup,
    HardLockup,
    RcuStall,
    Warn,
    Bug,
    OomKill,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::HungTask,
        Self::SoftLockup,
        Self::HardLockup,
        Self::RcuStall,
        Self::Warn,
        Self::Bug,
        Self::OomKill,
    ];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelEvent {
    pub kind: Kind,
    pub target_s: f64,
    pub first_line: String,
    pub trace: Option<String>,
    /// How many events this entry stands for. Only a limited number of each kind are listed, and
    /// the last of those also counts the rest.
    pub count: u64,
}

impl fmt::Display for KernelEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.first_line.replace(char::is_control, "?");
        write!(f, "{} at {:.3}s: {line:.300}", self.kind, self.target_s)
    }
}

pub fn count(events: &[KernelEvent], kind: Kind) -> u64 {
    let of_kind = events.iter().filter(|event| event.kind == kind);
    of_kind.fold(0, |sum, event| sum.saturating_add(event.count))
}

/// Summarizes events by kind, as in `2 warn, 1 oom-kill`. Returns `None` if there are none.
pub fn tally(events: &[KernelEvent]) -> Option<String> {
    let counts = Kind::ALL.iter().map(|&kind| (count(events, kind), kind));
    let parts: Vec<_> =
        counts.filter(|(n, _)| *n > 0).map(|(n, kind)| format!("{n} {kind}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
