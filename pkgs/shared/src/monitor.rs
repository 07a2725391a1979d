//! `NAME[:INTERVAL]`: a file of the target's `/proc` that its agent samples, in target time.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{duration, suggest};

pub const INTERVALS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Buddyinfo,
    Meminfo,
    Psi,
    Vmstat,
}

impl Source {
    const ALL: [Self; 4] = [Self::Buddyinfo, Self::Meminfo, Self::Psi, Self::Vmstat];

    pub fn name(self) -> &'static str {
        match self {
            Self::Buddyinfo => "buddyinfo",
            Self::Meminfo => "meminfo",
            Self::Psi => "psi",
            Self::Vmstat => "vmstat",
        }
    }

    /// Where a result has its samples.
    pub fn file(self) -> String {
        format!("{}.csv", self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Monitor {
    pub source: Source,
    pub interval: Duration,
}

impl FromStr for Monitor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (name, interval) = text.split_once(':').unwrap_or((&text, "1s"));
        let name = name.trim();
        let source =
            Source::ALL.into_iter().find(|source| source.name() == name).ok_or_else(|| {
                let hint = suggest::nearest(name, Source::ALL.map(Source::name));
                let hint = hint.unwrap_or("; there are buddyinfo, meminfo, psi and vmstat".into());
                format!("no monitor is called {name:?}{hint}")
            })?;
        let interval = duration::parse_within(interval, INTERVALS).map_err(|e| e.to_string())?;
        Ok(Self { source, interval })
    }
}

impl fmt::Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.source.name(), duration::show(self.interval))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_a_second_unless_it_is_given() {
        let psi = |ms| Ok(Monitor { source: Source::Psi, interval: Duration::from_millis(ms) });
        assert_eq!("psi".parse(), psi(1000));
        assert_eq!(" PSI : 50 MS".parse(), psi(50));
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text: &str| text.parse::<Monitor>().unwrap_err();
        assert!(error("budyinfo").ends_with("did you mean buddyinfo?"));
        assert!(error("top").ends_with("there are buddyinfo, meminfo, psi and vmstat"));
        for text in ["psi:", "psi:5", "psi:999us", "psi:2h"] {
            assert_eq!(error(text), "expected a time with a unit, from 1ms to 1h", "{text}");
        }
    }
}
