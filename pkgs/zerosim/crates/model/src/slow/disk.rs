//! Parses and prints the value of `--slow-disk`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zerosim_shared::duration::parse_within;
use zerosim_shared::settings::{Settings, SettingsError};

use super::{bandwidth, show_bytes, show_time, write_settings};

/// The longest latency that is allowed. Linux gives up on a request after 30 seconds, and a queue
/// may hold many.
const MAX_LATENCY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowDisk {
    pub latency: Duration,
    pub bytes_per_s: Option<u64>,
}

impl FromStr for SlowDisk {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let text = text.to_lowercase();
        let mut settings = Settings::parse(&text)?;
        let latency =
            settings.take("latency", |text| parse_within(text, Duration::ZERO..=MAX_LATENCY))?;
        let bytes_per_s = settings.take("bandwidth", bandwidth)?;
        settings.finish().map(|()| Self { latency: latency.unwrap_or_default(), bytes_per_s })
    }
}

impl fmt::Display for SlowDisk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let latency = Some(show_time(self.latency));
        write_settings(f, &[("latency", latency), ("bandwidth", self.bytes_per_s.map(show_bytes))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("latency=100", "latency=100: expected a time with a unit, from 0s to 1s"),
            ("bandwidth=500", "from 1M to 1T"),
            ("latncy=1ms", "did you mean latency?"),
            ("100us", "expected KEY=VALUE"),
        ] {
            let error = text.parse::<SlowDisk>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
