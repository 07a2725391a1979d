//! Parsers for the values of options.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;
use std::time::Duration;

use zerosim_shared::duration::{self, DurationError};
use zerosim_shared::workload::{Workload, WorkloadError};

use crate::clock::{MAX_DRIFT, MIN_DRIFT};
use crate::profile::{MAX_INTERVAL, MIN_INTERVAL};

pub fn workload(text: &str) -> Result<(String, Workload), WorkloadError> {
    Ok((text.into(), text.parse()?))
}

/// Parses a timeout. A bare number means seconds, as it does for timeout(1).
pub fn timeout(text: &str) -> Result<Duration, String> {
    let unit = if text.trim().parse::<f64>().is_ok() { "s" } else { "" };
    match duration::parse(&format!("{text}{unit}")) {
        Ok(Duration::ZERO) => Err("a timeout must be above zero".into()),
        result => result.map_err(|error| error.to_string()),
    }
}

pub fn drift(text: &str) -> Result<Duration, DurationError> {
    duration::parse_within(text, MIN_DRIFT..=MAX_DRIFT)
}

pub fn sampling(text: &str) -> Result<Duration, DurationError> {
    duration::parse_within(text, MIN_INTERVAL..=MAX_INTERVAL)
}

pub fn variable(text: &str) -> Result<String, &'static str> {
    let name = text.split_once('=').map(|(name, _)| name);
    let name = name.filter(|name| !name.is_empty() && !name.contains(char::is_whitespace));
    name.map(|_| text.into()).ok_or("expected NAME=VALUE")
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn name(text: &str) -> Result<String, &'static str> {
    (is_word(text) && text.len() <= 64)
        .then(|| text.into())
        .ok_or("a name is an ASCII letter or digit, then up to 63 more of them or of . _ -")
}

/// A CPU feature to show to the target, or to hide from it.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuFeature {
    name: String,
    is_shown: bool,
}

impl CpuFeature {
    /// Returns the feature as `NAME=on` or `NAME=off`. In that spelling, QEMU lets a later setting
    /// override an earlier one.
    pub fn for_qemu(&self) -> String {
        format!("{}={}", self.name, if self.is_shown { "on" } else { "off" })
    }
}

impl FromStr for CpuFeature {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().replace('_', "-").split_at_checked(1) {
            Some((sign @ ("+" | "-"), name)) if is_word(name) => {
                Ok(Self { name: name.into(), is_shown: sign == "+" })
            }
            _ => Err("expected +FEATURE or -FEATURE"),
        }
    }
}

impl fmt::Display for CpuFeature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.is_shown { '+' } else { '-' }, self.name)
    }
}

/// A TCP port of the target, and the port of this machine's loopback interface that leads to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forward {
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for Forward {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse().map(NonZeroU16::get);
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (number(host_port), number(port)) {
            (Ok(host_port), Ok(port)) => Ok(Self { host_port, port }),
            _ => Err("expected PORT or HOST_PORT:PORT, each from 1 to 65535"),
        }
    }
}

impl fmt::Display for Forward {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host_port, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_take_units_or_seconds() {
        assert_eq!(timeout("90"), Ok(Duration::from_secs(90)));
        assert_eq!(timeout(" 1H 30M"), Ok(Duration::from_secs(5400)));
        assert_eq!(timeout("1.5"), Ok(Duration::from_millis(1500)));
        for text in ["0", "-1", "soon", "inf", ""] {
            assert!(timeout(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_drift_needs_a_unit_and_has_bounds() {
        for text in ["100us", " 100 US", "100µs", "0.1ms"] {
            assert_eq!(drift(text), Ok(Duration::from_micros(100)), "{text}");
        }
        for text in ["100", "9us", "1001ms", "0", "-1ms", ""] {
            assert!(drift(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_forward_has_one_port_or_two_and_no_address() {
        assert_eq!("80".parse(), Ok(Forward { host_port: 80, port: 80 }));
        assert_eq!(" 8080 : 80".parse(), Ok(Forward { host_port: 8080, port: 80 }));
        for text in ["0", "65536", "80:", "0.0.0.0:80", "1:2:3", "http", ""] {
            assert!(text.parse::<Forward>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_cpu_feature_cannot_carry_another_option() {
        assert_eq!("-X2APIC".parse::<CpuFeature>().unwrap().for_qemu(), "x2apic=off");
        for text in ["x2apic", "+a=b", "-", "", "é"] {
            assert!(text.parse::<CpuFeature>().is_err(), "{text}");
        }
    }
}
