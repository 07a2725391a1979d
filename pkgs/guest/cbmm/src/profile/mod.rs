//! A profile in CBMM's format: lines of `POLICY,SECTION,BENEFIT[,QUANTITY,OP,VALUE]...`.

use std::cmp::Ordering;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use zerosim_shared::size::{MIB, Size};
use zerosim_shared::suggest;

const MAX_BYTES: u64 = 4 * MIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Huge,
    Eager,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Code,
    Data,
    Heap,
    Mmap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantity {
    SectionOff,
    Addr,
    Len,
    Prot,
    Flags,
    Fd,
    Off,
}

/// What a profile writes as one of a few words.
pub trait Word: Copy + PartialEq + 'static {
    const KIND: &str;
    const ALL: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::ALL.iter().find(|(_, value)| *value == self).expect("each has a word").0
    }
}

impl Word for Policy {
    const KIND: &str = "a policy";
    const ALL: &[(&str, Self)] = &[("huge", Self::Huge), ("eager", Self::Eager)];
}

impl Word for Section {
    const KIND: &str = "a section";
    const ALL: &[(&str, Self)] =
        &[("code", Self::Code), ("data", Self::Data), ("heap", Self::Heap), ("mmap", Self::Mmap)];
}

impl Word for Quantity {
    const KIND: &str = "a quantity";
    const ALL: &[(&str, Self)] = &[
        ("section_off", Self::SectionOff),
        ("addr", Self::Addr),
        ("len", Self::Len),
        ("prot", Self::Prot),
        ("flags", Self::Flags),
        ("fd", Self::Fd),
        ("off", Self::Off),
    ];
}

impl Word for Ordering {
    const KIND: &str = "an operator";
    const ALL: &[(&str, Self)] = &[("=", Self::Equal), ("<", Self::Less), (">", Self::Greater)];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub line: usize,
    pub policy: Policy,
    pub section: Section,
    /// In cycles.
    pub benefit: u64,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Condition {
    pub quantity: Quantity,
    pub order: Ordering,
    /// Wide enough for any address, and for a descriptor of -1.
    pub value: i128,
}

/// A column is a field, as in a spreadsheet.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}, column {column}: {reason}")]
pub struct Mistake {
    line: usize,
    column: usize,
    reason: String,
}

pub fn read(path: &Path) -> Result<Vec<Rule>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "a profile has at most {}", Size(MAX_BYTES));
    let rules = parse(&encoding_rs::UTF_8.decode(&bytes).0)?;
    ensure!(!rules.is_empty(), "it has no rules");
    Ok(rules)
}

pub fn parse(text: &str) -> Result<Vec<Rule>, Mistake> {
    let text = text.to_lowercase().replace("\r\n", "\n");
    let rows = text.split(['\n', '\r']).zip(1..).map(|(text, line)| Row::new(text, line));
    rows.filter(|row| !row.fields.is_empty()).map(Row::rule).collect()
}

struct Row<'a> {
    line: usize,
    fields: Vec<&'a str>,
    taken: usize,
}

impl<'a> Row<'a> {
    /// A spreadsheet may quote fields, use another separator, and pad short rows.
    fn new(text: &'a str, line: usize) -> Self {
        let unquoted = |field: &'a str| field.strip_prefix('"')?.strip_suffix('"');
        let text = text.split('#').next().unwrap_or_default().trim();
        let fields = text.split(if text.contains([',', ';']) { &[',', ';'][..] } else { &['\t'] });
        let fields = fields.map(str::trim).map(|field| unquoted(field).unwrap_or(field).trim());
        let mut fields: Vec<_> = fields.collect();
        while fields.last() == Some(&"") {
            fields.pop();
        }
        Self { line, fields, taken: 0 }
    }

    fn rule(mut self) -> Result<Rule, Mistake> {
        let (policy, section, benefit) = (self.word()?, self.word()?, self.number()?);
        let benefit =
            benefit.try_into().map_err(|_| self.mistake("a benefit cannot be negative".into()))?;
        let mut conditions = Vec::new();
        while self.taken < self.fields.len() {
            let (quantity, order, value) = (self.word()?, self.word()?, self.number()?);
            conditions.push(Condition { quantity, order, value });
        }
        Ok(Rule { line: self.line, policy, section, benefit, conditions })
    }

    fn mistake(&self, reason: String) -> Mistake {
        Mistake { line: self.line, column: self.taken, reason }
    }

    fn field(&mut self, kind: &str) -> Result<&'a str, Mistake> {
        self.taken += 1;
        let field = self.fields.get(self.taken - 1).copied().filter(|field| !field.is_empty());
        field.ok_or_else(|| self.mistake(format!("{kind} is missing")))
    }

    fn word<T: Word>(&mut self) -> Result<T, Mistake> {
        let field = self.field(T::KIND)?;
        let found = T::ALL.iter().find(|(word, _)| *word == field);
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = T::ALL.iter().map(|(word, _)| *word).collect();
            let hint = suggest::or_list(field, "there are", &words);
            self.mistake(format!("{:?} is not {}{hint}", short(field), T::KIND))
        })
    }

    fn number(&mut self) -> Result<i128, Mistake> {
        let field = self.field("a number")?;
        c_number(field).ok_or_else(|| {
            let field = short(field);
            self.mistake(format!("{field:?} is not a 64-bit whole number, such as 4096 or 0x1000"))
        })
    }
}

fn short(field: &str) -> String {
    field.chars().take(40).collect()
}

fn c_number(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (digits, radix) = match text.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok().map(|number| sign * i128::from(number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn numbers_are_as_in_c() {
        let rules = parse("huge,mmap,10,addr,>,0x10,len,<,010,fd,=,-1,off,=,0").unwrap();
        let values: Vec<_> = rules[0].conditions.iter().map(|c| c.value).collect();
        assert_eq!((rules[0].benefit, values), (10, vec![16, 8, -1, 0]));
    }

    #[test]
    fn what_a_spreadsheet_saves_is_the_same() {
        let clean = parse("huge,heap,5\neager,mmap,6,addr,>,0xa");
        for text in [
            "HUGE , Heap , 5,,,\r\nEager,MMAP,6,Addr,>,0XA\r\n,,,\r\n",
            "\"huge\";\"heap\";5 # why\r\"eager\";mmap;6;addr;\">\";0xa",
            "huge\theap\t5\neager,\tmmap,\t6,addr,>,0xa\n\n",
        ] {
            assert_eq!(parse(text), clean, "{text}");
        }
    }

    #[test]
    fn a_mistake_has_its_line_and_column() {
        for (text, message) in [
            (
                "\r\n\r\nhgue,heap,1",
                "line 3, column 1: \"hgue\" is not a policy; did you mean huge?",
            ),
            ("huge,stack,1", "line 1, column 2: \"stack\" is not a section; there are code,"),
            ("huge,heap", "line 1, column 3: a number is missing"),
            ("huge,heap,-1", "line 1, column 3: a benefit cannot be negative"),
            ("huge,heap,1.49E+09", "line 1, column 3: \"1.49e+09\" is not a 64-bit whole number"),
            ("huge,heap,1,,>,1", "line 1, column 4: a quantity is missing"),
            ("huge,heap,1,addr,>=,1", "line 1, column 5: \">=\" is not an operator"),
            ("huge,heap,1,addr,>,0x10000000000000000", "line 1, column 6: "),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(message), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn a_damaged_profile_loads_or_names_a_place_in_it(
            edits in prop::collection::vec((0..60_usize, "[,;\t\"#\r\n0x=<-]|\\PC|"), 0..6),
        ) {
            let good = "huge,mmap,25,addr,>,0x7f00,len,<,99\neager,heap,1,fd,=,-1,off,=,0";
            let mut parts: Vec<_> = good.chars().map(String::from).collect();
            edits.into_iter().for_each(|(at, new)| parts[at] = new);
            let text = parts.concat();
            let lines = 1..=text.matches(['\n', '\r']).count() + 1;
            match parse(&text) {
                Ok(rules) => prop_assert!(rules.iter().all(|rule| lines.contains(&rule.line))),
                Err(at) => prop_assert!(lines.contains(&at.line) && at.column > 0),
            }
        }
    }
}
