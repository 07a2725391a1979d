//! Finds a metric's unit from its name, as in `latency_ns_p99` or `filled_bytes`, and formats
//! values in that unit.

use zerosim_shared::size::Size;

const TIMES: [(&str, f64); 4] = [("s", 1e9), ("ms", 1e6), ("us", 1e3), ("ns", 1.0)];

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Time { ns: f64 },
    Bytes,
    None,
}

impl Unit {
    pub const SECONDS: Self = Self::Time { ns: 1e9 };

    pub fn of(name: &str) -> Self {
        let words: Vec<_> = name.split('_').take_while(|word| *word != "per").collect();
        // Only the words before `per` count: `bytes_per_s` is not a time, but `scan_ns_per_page`
        // is.
        let unit = |word: &&str| match TIMES.iter().find(|(time, _)| time == word) {
            Some(&(_, ns)) => Some(Self::Time { ns }),
            None => (*word == "bytes").then_some(Self::Bytes),
        };
        words.iter().skip(1).rev().find_map(unit).unwrap_or(Self::None)
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Time { ns } if value != 0.0 => {
                let fits = |(_, unit): &&(&str, f64)| (value * ns).abs() >= *unit;
                let (name, unit) = TIMES.iter().find(fits).unwrap_or(&TIMES[3]);
                format!("{}{name}", digits(value * ns / unit))
            }
            Self::Bytes if (1.0..1e18).contains(&value) => Size(value as u64).to_string(),
            _ => digits(value),
        }
    }
}

pub fn show(name: &str, value: f64) -> String {
    Unit::of(name).show(value)
}

/// Formats a number with four significant digits, or as a whole number of up to seven. Very large
/// and very small numbers get an exponent.
fn digits(value: f64) -> String {
    if value != 0.0 && !(1e-3..1e7).contains(&value.abs()) {
        return format!("{value:.2e}");
    }
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_have_their_units() {
        for (name, value, text) in [
            ("latency_ns_p99", 1_234_567.0, "1.235ms"),
            ("time.target_s", 0.5, "500ms"),
            ("scan_ns_per_page", 3500.0, "3.5us"),
            ("ops_per_s", 3500.0, "3500"),
            ("filled_bytes", 1536.0, "1.5K"),
            ("s", 100.0, "100"),
            ("a_ns", 0.0, "0"),
            ("a", -1e300, "-1.00e300"),
        ] {
            assert_eq!(show(name, value), text);
        }
    }
}
