//! The value of `--slow-event`: a performance counter, and what it stands for.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Loads that slow memory served.
    Misses,
    /// Those that the other tier did.
    Fast,
    /// Those that the L3 cache did.
    Hits,
    /// Cycles spent waiting for any of them.
    Stalls,
    /// Lines that came from slow memory, whoever asked for them.
    Fills,
    #[value(skip)]
    Cycles,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Raw(u64),
    /// A tracepoint, named by its folder under `events` in tracefs.
    Tracepoint(String),
    Cycles,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub role: Role,
    pub source: Source,
}

/// Parses `ROLE=EVENT`, where the event is written as for perf.
impl FromStr for Counter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let (role, event) =
            text.split_once('=').ok_or("expected ROLE=EVENT, as in misses=r20d1")?;
        let role = Role::from_str(role.trim(), true)
            .or(Err("the roles are misses, fast, hits, stalls and fills"))?;
        let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let raw = event.trim().strip_prefix('r').map(|hex| hex.trim_start_matches("0x"));
        let source = match (event.trim().strip_prefix("kvm:"), raw) {
            // Only KVM's tracepoints are allowed. Any other, like a software event, would count the
            // platform's own work.
            (Some(name), _) if is_word(name) && !name.is_empty() => {
                Some(Source::Tracepoint(format!("kvm/{name}")))
            }
            (_, raw) => raw.and_then(|hex| u64::from_str_radix(hex, 16).ok()).map(Source::Raw),
        };
        let source =
            source.ok_or("expected a raw event such as r20d1, or a tracepoint kvm:NAME")?;
        Ok(Self { role, source })
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.role.serialize(&mut *f)?;
        match &self.source {
            Source::Raw(config) => write!(f, "=r{config:x}"),
            Source::Tracepoint(folder) => write!(f, "={}", folder.replace('/', ":")),
            Source::Cycles => write!(f, "=cycles"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_raw_or_one_of_kvms_tracepoints() {
        let source = |text: &str| text.parse().map(|counter: Counter| counter.source);
        assert_eq!(source(" Stalls = R50005A3"), Ok(Source::Raw(0x500_05a3)));
        assert_eq!(source("misses=kvm:kvm_cpuid"), Ok(Source::Tracepoint("kvm/kvm_cpuid".into())));
        for text in ["r20d1", "cycles=r3c", "misses=page-faults", "misses=kvm:../a", "misses=r"] {
            assert!(source(text).is_err(), "{text}");
        }
    }
}
