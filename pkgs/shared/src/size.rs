//! Sizes in bytes, as people type and read them. All units are binary, as in QEMU.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const PAGE: u64 = 4096;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

const UNITS: [(char, u64); 5] =
    [('P', 1 << 50), ('T', TIB), ('G', GIB), ('M', MIB), ('K', 1 << 10)];

/// Far above any machine, and low enough that sums of sizes cannot overflow.
const LIMIT: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub u64);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SizeError {
    #[error("a size needs a unit: did you mean {0}M, {0}G or {0}T?")]
    NoUnit(String),
    #[error("expected a number and a unit (K, M, G, T or P), such as 512G or 1.5T")]
    Malformed,
    #[error("a size is at most 1024P")]
    TooLarge,
}

impl Size {
    /// In the largest unit that loses nothing.
    pub fn exactly(self) -> String {
        match UNITS.iter().find(|(_, unit)| self.0 >= *unit && self.0 % unit == 0) {
            Some((letter, unit)) => format!("{}{letter}", self.0 / unit),
            None => format!("{}B", self.0),
        }
    }
}

impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        let text = text.trim().to_ascii_uppercase();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let value: f64 = number.parse().map_err(|_| SizeError::Malformed)?;
        let unit = match unit.trim_start() {
            "" => return Err(SizeError::NoUnit(number.into())),
            "B" => 1,
            unit => {
                UNITS
                    .iter()
                    .find(|(letter, _)| matches!(unit.strip_prefix(*letter), Some("" | "B" | "IB")))
                    .ok_or(SizeError::Malformed)?
                    .1
            }
        };
        match (value * unit as f64).ceil() as u64 {
            bytes @ ..=LIMIT => Ok(Self(bytes)),
            _ => Err(SizeError::TooLarge),
        }
    }
}

/// Rounds down to two decimals, so that a limit that is shown can be typed back and still fits.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match UNITS.iter().find(|(_, unit)| self.0 >= *unit) {
            Some(&(letter, unit)) => {
                let hundredths = u128::from(self.0) * 100 / u128::from(unit);
                write!(f, "{}{letter}", hundredths as f64 / 100.0)
            }
            None => write!(f, "{}B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_a_terabyte_are_equal() {
        for text in ["1T", "1t", "1TiB", "1TB", "1 TB", "1024G", " 1tib\r", "1.0T", "1\u{a0}TB"] {
            assert_eq!(text.parse(), Ok(Size(TIB)), "{text:?}");
        }
        assert_eq!("1.5T".parse(), Ok(Size(1536 * GIB)));
    }

    #[test]
    fn bad_sizes_name_their_cause() {
        assert_eq!("512".parse::<Size>(), Err(SizeError::NoUnit("512".into())));
        assert_eq!("99999999999999999999T".parse::<Size>(), Err(SizeError::TooLarge));
        for text in ["", "T", "-1G", "1,5T", "1.2.3G", "1X", "1e3G", "1GG", "infG"] {
            assert_eq!(text.parse::<Size>(), Err(SizeError::Malformed), "{text:?}");
        }
    }

    #[test]
    fn sizes_show_in_their_largest_unit() {
        let shown = [0, 1536 * GIB, TIB, TIB - 1].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0B", "1.5T", "1T", "1023.99G"]);
        let exact = [0, 1536 * GIB, TIB, TIB - 1].map(|bytes| Size(bytes).exactly());
        assert_eq!(exact, ["0B", "1536G", "1T", "1099511627775B"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_shown_size_reads_back_no_larger(bytes in 0..TIB * 64, shift in 0..40) {
            let size = Size(bytes >> shift);
            let back: Size = size.to_string().parse()?;
            prop_assert!(back <= size && back.0 >= size.0 - size.0 / 99);
        }
    }
}
