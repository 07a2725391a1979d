//! Parses a profile's numbers, which are whole and are written as in C or as a spreadsheet would.

pub struct Number {
    pub value: i128,
    /// Whether digits may have been lost, as in `1.05E+06`, which a spreadsheet also writes for
    /// 1048576.
    pub is_rounded: bool,
}

/// Parses a number. The text must be in lower case.
pub fn parse(text: &str) -> Option<Number> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let whole = |digits, radix| Some((u64::from_str_radix(digits, radix).ok()?, false));
    let (size, is_rounded) = match text.strip_prefix("0x") {
        Some(digits) => whole(digits, 16),
        None if text.contains(['.', 'e']) => decimal(text),
        None => whole(text, if text.starts_with('0') { 8 } else { 10 }),
    }?;
    Some(Number { value: sign * i128::from(size), is_rounded })
}

/// Parses a number with a point or an exponent, and says whether it may be rounded. It uses no
/// float, which would lose the last digits of an address.
fn decimal(text: &str) -> Option<(u64, bool)> {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    // Refuse this as ambiguous: in much of the world, 900.000 is nine hundred thousand.
    if mantissa == text && whole.len() <= 3 && fraction.len() == 3 {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let zeros = exponent.parse::<u32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
    let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
    Some((digits.checked_mul(10_u64.checked_pow(zeros)?)?, zeros > 0 && !fraction.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_form_of_a_whole_number_is_exact() {
        let value = |text| parse(text).map(|number| number.value);
        for text in ["900000", "900000.0", "900000.000", "9e+05", "9.00e5", "0.9e6", "0xdbba0"] {
            assert_eq!(value(text), Some(900_000), "{text}");
        }
        assert_eq!(value("18446744073709551615.0"), Some(u64::MAX.into()));
        assert_eq!(value("-1.0"), Some(-1));
        for text in ["0.5", "900.000", "1e20", "1e-1", "1.25e1", "e5", ".", "1.2.3", "inf"] {
            assert_eq!(value(text), None, "{text}");
        }
    }
}
