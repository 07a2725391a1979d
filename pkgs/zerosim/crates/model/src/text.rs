//! Cleans up text from a target, so that it is fit for a terminal and for `result.json`.

const MAX_CHARS: usize = 8192;

/// Replaces control characters and cuts the text short, so that a target can neither control the
/// user's terminal nor flood it.
pub fn tame(text: &str) -> String {
    let plain = |c: char| if c.is_control() && c != '\n' { '?' } else { c };
    text.trim().chars().take(MAX_CHARS).map(plain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_short_and_has_no_escapes() {
        assert_eq!(tame(" \x1b[2J\u{9b}é\n1\n"), "?[2J?é\n1");
        assert_eq!(tame(&"é".repeat(1 << 20)).chars().count(), MAX_CHARS);
    }
}
