//! Parsers for the values of options, which the settings file shares.

use std::time::Duration;

use zerosim_shared::duration::{self, DurationError};
use zerosim_shared::workload::{Workload, WorkloadError};

use crate::clock::device::{MAX_DRIFT, MIN_DRIFT};

pub fn workload(text: &str) -> Result<(String, Workload), WorkloadError> {
    Ok((text.into(), text.parse()?))
}

/// A bare number is seconds, as for timeout(1).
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

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn name(text: &str) -> Result<String, &'static str> {
    (is_word(text) && text.len() <= 64)
        .then(|| text.into())
        .ok_or("a name is an ASCII letter or digit, then up to 63 more of them or of . _ -")
}

/// Gives QEMU's spelling, in which a later setting overrides an earlier one.
pub fn cpu_feature(text: &str) -> Result<String, &'static str> {
    match text.trim().to_ascii_lowercase().replace('_', "-").split_at_checked(1) {
        Some(("+", feature)) if is_word(feature) => Ok(format!("{feature}=on")),
        Some(("-", feature)) if is_word(feature) => Ok(format!("{feature}=off")),
        _ => Err("expected +FEATURE or -FEATURE"),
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
    fn a_cpu_feature_cannot_carry_another_option() {
        assert_eq!(cpu_feature("-X2APIC").as_deref(), Ok("x2apic=off"));
        for text in ["x2apic", "+a=b", "-", "", "é"] {
            assert!(cpu_feature(text).is_err(), "{text}");
        }
    }
}
