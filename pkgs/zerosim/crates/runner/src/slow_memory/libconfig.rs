//! Reads the groups and scalars of libconfig's syntax, each with its line number. The existing
//! crates do not keep line numbers.

use anyhow::{Result, anyhow, bail, ensure};

const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Setting {
    /// The setting's full name in lower case, such as `latency.read`.
    pub path: String,
    pub line: usize,
    pub value: String,
}

struct Reader<'a> {
    rest: &'a str,
    line: usize,
    settings: Vec<Setting>,
}

pub fn parse(text: &str) -> Result<Vec<Setting>> {
    let mut reader = Reader { rest: text, line: 1, settings: Vec::new() };
    reader.group("", 0).map_err(|error| anyhow!("line {}: {error}", reader.line))?;
    Ok(reader.settings)
}

impl<'a> Reader<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        taken
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.advance(self.rest.find('\n').unwrap_or(self.rest.len()));
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                let Some(length) = comment.find("*/") else { bail!("this comment has no end") };
                self.advance(length + 4);
            } else {
                return Ok(());
            }
        }
    }

    fn eat(&mut self, any_of: &[char]) -> Result<bool> {
        self.skip_blanks()?;
        Ok(self.rest.starts_with(any_of) && !self.advance(1).is_empty())
    }

    fn word(&mut self) -> &'a str {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "_-+.*".contains(c);
        self.advance(self.rest.len() - self.rest.trim_start_matches(is_part).len())
    }

    fn group(&mut self, prefix: &str, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "groups are nested over {MAX_DEPTH} deep");
        let opened = self.line;
        while depth == 0 || !self.eat(&['}'])? {
            self.skip_blanks()?;
            if self.rest.is_empty() {
                ensure!(depth == 0, "the group on line {opened} has no }}");
                break;
            }
            let (line, name) = (self.line, self.word());
            ensure!(name.starts_with(|c: char| c.is_ascii_alphabetic()), "expected a name");
            ensure!(name.len() <= 256, "a name has at most 256 letters");
            if !self.eat(&['=', ':'])? {
                self.line = line;
                bail!("expected = after {name}");
            }
            let path = format!("{prefix}{}", name.to_ascii_lowercase());
            if self.eat(&['{'])? {
                self.group(&format!("{path}."), depth + 1)?;
            } else {
                let value = self.scalar()?.into();
                self.settings.push(Setting { path, line, value });
            }
            self.eat(&[';', ','])?;
        }
        Ok(())
    }

    fn scalar(&mut self) -> Result<&'a str> {
        let Some(text) = self.rest.strip_prefix('"') else {
            let word = self.word();
            ensure!(!word.is_empty(), "expected a number, true, false, text in quotes or a group");
            return Ok(word);
        };
        let mut is_escaped = false;
        let is_end = |c: char| {
            let was_escaped = is_escaped;
            is_escaped = c == '\\' && !was_escaped;
            c == '\n' || (c == '"' && !was_escaped)
        };
        match text.find(is_end).filter(|&end| text[end..].starts_with('"')) {
            Some(end) => Ok(&self.advance(end + 2)[1..=end]),
            None => bail!("this text has no closing quote"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn settings_have_their_paths_and_lines() {
        let settings =
            parse("A: { /* x\n */ b = 1 ; // }\n c = { d: \"#\\\"\" } };\ne=\"\"").unwrap();
        let found: Vec<_> = settings.iter().map(|s| (&*s.path, s.line, &*s.value)).collect();
        assert_eq!(found, [("a.b", 2, "1"), ("a.c.d", 3, "#\\\""), ("e", 4, "")]);
    }

    #[test]
    fn mistakes_have_their_line() {
        for (text, message) in [
            ("\n[latency]", "line 2: expected a name"),
            ("a = {\nb 1;\n}", "line 2: expected = after b"),
            ("a = {\nb = ;", "line 2: expected a number"),
            ("\na = {\nb = 1;", "line 3: the group on line 2 has no }"),
            ("a = \"x\nb = \"y\"", "line 1: this text has no closing quote"),
            ("a = 1;\n}", "line 2: expected a name"),
            ("\n/* x", "line 2: this comment has no end"),
            (&"a={".repeat(99), "line 1: groups are nested"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(message), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_read_or_refused_with_a_line(text in "(a=|[{};\"\\\\/*#é1 \n]){0,24}") {
            prop_assert!(parse(&text).err().is_none_or(|e| e.to_string().starts_with("line ")));
        }
    }
}
