//! Durations as people type them. Every option, setting and file reads them here.

use std::ops::RangeInclusive;
use std::time::Duration;

pub use humantime::format_duration as show;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error("expected a time with a unit, such as 100us, 1.5s or 1h30m")]
    Malformed,
    #[error("expected a time with a unit, from {} to {}", show(*.0.start()), show(*.0.end()))]
    OutOfRange(RangeInclusive<Duration>),
}

/// Case makes no difference, so `30M` is thirty minutes.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
    let text = if text.starts_with('.') { format!("0{text}") } else { text };
    humantime::parse_duration(&text).or(Err(DurationError::Malformed))
}

pub fn parse_within(
    text: &str,
    range: RangeInclusive<Duration>,
) -> Result<Duration, DurationError> {
    parse(text).ok().filter(|time| range.contains(time)).ok_or(DurationError::OutOfRange(range))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_time_are_equal() {
        for (texts, time) in [
            (["30m", "30M", " 30 Min\r", ".5H", "30\u{a0}MINUTES"], Duration::from_secs(1800)),
            (["100us", "100 US", "100µs", "100μS", "0.1MS"], Duration::from_micros(100)),
            (["12h", "12H", "11H 60M", "0.5D", "12 Hours"], Duration::from_secs(12 * 3600)),
        ] {
            texts.iter().for_each(|text| assert_eq!(parse(text), Ok(time), "{text}"));
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["", "100", "1:30", "1,5s", "-1s", "soon", "infs"] {
            assert_eq!(parse(text), Err(DurationError::Malformed), "{text}");
        }
        let error = parse_within("2s", Duration::from_millis(1)..=Duration::from_secs(1));
        assert_eq!(error.unwrap_err().to_string(), "expected a time with a unit, from 1ms to 1s");
    }
}
