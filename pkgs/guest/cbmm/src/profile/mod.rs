//! Parses a profile in CBMM's format: lines of `POLICY,SECTION,BENEFIT[,QUANTITY,OP,VALUE]...`.

mod number;
mod rows;

use std::cmp::Ordering;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use zerosim_shared::size::{MIB, Size};
use zerosim_shared::suggest;

use self::number::Number;
use self::rows::Row;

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

/// A type whose values a profile writes as one of a few words.
pub trait Word: Copy + PartialEq + 'static {
    const KIND: &str;
    const ALL: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::ALL.iter().find(|(_, value)| *value == self).expect("each has a word").0
    }

    fn named(text: &str) -> Option<Self> {
        Self::ALL.iter().find(|(word, _)| *word == text).map(|&(_, value)| value)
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
    /// The benefit of acting on the rule, in cycles.
    pub benefit: u64,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Condition {
    pub quantity: Quantity,
    pub order: Ordering,
    /// The value to compare with. Its type is wide enough for any address, and for a descriptor of
    /// -1.
    pub value: i128,
}

/// An error in a profile. `column` counts fields, as in a spreadsheet, and not characters.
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
    let mut rows = rows::split(text).into_iter().peekable();
    rows.next_if(is_header);
    rows.map(|Row { line, fields }| Reader { line, fields, taken: 0 }.rule()).collect()
}

/// Whether a row is a header: its first three fields are names, and not what a rule would have
/// there.
fn is_header(row: &Row) -> bool {
    let [policy, section, benefit, ..] = &row.fields[..] else { return false };
    let is_name = |field: &&String| field.starts_with(char::is_alphabetic);
    [policy, section, benefit].iter().all(is_name)
        && Policy::named(policy).is_none()
        && Section::named(section).is_none()
}

struct Reader {
    line: usize,
    fields: Vec<String>,
    taken: usize,
}

impl Reader {
    fn rule(mut self) -> Result<Rule, Mistake> {
        let (policy, section, benefit) = (self.word()?, self.word()?, self.number()?.value);
        let benefit =
            benefit.try_into().map_err(|_| self.mistake("a benefit cannot be negative".into()))?;
        let mut conditions = Vec::new();
        while self.taken < self.fields.len() {
            let (quantity, order) = (self.word()?, self.word()?);
            let Number { value, is_rounded } = self.number()?;
            if is_rounded {
                let reason = "a spreadsheet may have rounded this; save it with all its digits";
                return Err(self.mistake(reason.into()));
            }
            conditions.push(Condition { quantity, order, value });
        }
        Ok(Rule { line: self.line, policy, section, benefit, conditions })
    }

    fn mistake(&self, reason: String) -> Mistake {
        Mistake { line: self.line, column: self.taken, reason }
    }

    fn field(&mut self, kind: &str) -> Result<String, Mistake> {
        self.taken += 1;
        match self.fields.get(self.taken - 1).filter(|field| !field.is_empty()) {
            None => Err(self.mistake(format!("{kind} is missing"))),
            Some(field) if field.starts_with('#') => Err(self.mistake(format!(
                "{:?} is a spreadsheet's error; a comment has a space after its #",
                short(field).to_uppercase()
            ))),
            Some(field) => Ok(field.clone()),
        }
    }

    fn word<T: Word>(&mut self) -> Result<T, Mistake> {
        let field = self.field(T::KIND)?;
        T::named(&field).ok_or_else(|| {
            let words: Vec<_> = T::ALL.iter().map(|(word, _)| *word).collect();
            let hint = suggest::or_list(&field, "there are", &words);
            self.mistake(format!("{:?} is not {}{hint}", short(&field), T::KIND))
        })
    }

    fn number(&mut self) -> Result<Number, Mistake> {
        let field = self.field("a number")?;
        number::parse(&field).ok_or_else(|| {
            let field = short(&field);
            self.mistake(format!("{field:?} is not a 64-bit whole number, such as 4096 or 0x1000"))
        })
    }
}

fn short(field: &str) -> String {
    field.chars().take(40).collect()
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
    fn a_header_and_comments_are_passed_over() {
        for start in [
            "Policy,Section,Benefit (cycles),,\n",
            "sep=,\n# by hand\ntype,where,gain\n",
            "\"# tuned for mcf, second try\",,\n",
            "\"# a cell\nof \"\"two\"\" lines\",,\n",
            "#huge,heap,1\n#####\n#TODO\n#Really?\n",
        ] {
            let rules = parse(&format!("{start}huge,mmap,1.49E+09,len,>,2E+06,\"# why\"")).unwrap();
            let [Rule { benefit, conditions, .. }] = &rules[..] else { panic!("{start}") };
            assert_eq!((*benefit, conditions[0].value), (1_490_000_000, 2_000_000), "{start}");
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
            ("huge,heap,1.5", "line 1, column 3: \"1.5\" is not a 64-bit whole number"),
            ("huge,heap,1,addr,>,1.40737E+14", "line 1, column 6: a spreadsheet may have rounded"),
            ("huge,heap,1\n#REF!,mmap,1", "line 2, column 1: \"#REF!\" is a spreadsheet's error"),
            ("#REF!,#REF!,#REF!", "line 1, column 1: \"#REF!\" is a spreadsheet's error"),
            ("huge,heap,1,\"#N/A\",>,1", "line 1, column 4: \"#N/A\" is a spreadsheet's error"),
            ("huge;heap;#DIV/0!", "line 1, column 3: \"#DIV/0!\" is a spreadsheet's error"),
            ("huge,heap,1\npolicy,section,benefit", "line 2, column 1: \"policy\" is not a"),
            ("\"# no end\nhuge,heap,1", "line 1, column 1: "),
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
