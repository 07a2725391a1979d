//! Reads a sweep file. Its keys are the options of `0sim run`, and each remembers its line.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use zerosim_model::spec::keys::{Key, Keys, Place};
use zerosim_model::sweep::ARM;
use zerosim_shared::size::{MIB, Size};
use zerosim_sys::toml_file;

pub const MAX_RUNS: u32 = 10_000;
/// The most bytes that the options of all runs may come to, since `sweep.json` spells out those of
/// each run.
const MAX_TEXT: u64 = 64 * MIB;
const MAX_RETRIES: u32 = 100;

const OWN_KEYS: [&str; 5] = ["repeats", "retries", "setup", "matrix", "arms"];
/// A table under this key has a variable for each of its own, which is then the key `env.NAME`.
const ENV: &str = "env";

#[derive(Debug, PartialEq)]
pub struct SweepFile {
    pub repeats: u32,
    pub retries: u32,
    /// The command that prepares each machine, as the value of `command` would be.
    pub setup: Option<Setting>,
    pub common: Vec<Setting>,
    pub axes: Vec<Axis>,
}

#[derive(Debug, PartialEq)]
pub struct Axis {
    pub name: String,
    pub choices: Vec<Choice>,
}

#[derive(Debug, PartialEq)]
pub struct Choice {
    pub label: String,
    pub settings: Vec<Setting>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: String,
    pub line: usize,
    /// The arguments that the setting gives to `0sim run`. Those of a command start with `--`.
    pub args: Vec<String>,
    /// The value as it is shown in labels and messages.
    pub shown: String,
}

type Value<'a> = Spanned<DeValue<'a>>;

struct Reader {
    line_starts: Vec<usize>,
    keys: Keys,
}

impl SweepFile {
    pub fn parse(text: &str) -> Result<Self> {
        let root = toml_file::parse(text, "arms", &[&OWN_KEYS[..], &[ENV]].concat())?;
        let reader = Reader::new(text);
        let mut file =
            Self { repeats: 1, retries: 2, setup: None, common: Vec::new(), axes: Vec::new() };
        for (key, line, value) in reader.entries(root.get_ref())? {
            match key.as_str() {
                "repeats" => file.repeats = reader.count(&key, value, 1, MAX_RUNS)?,
                "retries" => file.retries = reader.count(&key, value, 0, MAX_RETRIES)?,
                "setup" => {
                    let command = reader.setting("command", line, value, &[])?;
                    file.setup = Some(Setting { key, ..command });
                }
                "matrix" => {
                    for (key, line, value) in reader.entries(reader.table(&key, value)?)? {
                        file.axes.push(reader.axis(key, line, value)?);
                    }
                }
                "arms" => file.axes.push(reader.arms(value)?),
                _ => file.common.push(reader.setting(&key, line, value, &OWN_KEYS)?),
            }
        }
        file.check_size()?;
        file.check_overlap().map(|()| file)
    }

    fn check_size(&self) -> Result<()> {
        let factors = self.axes.iter().map(|axis| axis.choices.len() as u128);
        let runs = factors.fold(u128::from(self.repeats), u128::saturating_mul);
        ensure!(
            runs <= MAX_RUNS.into(),
            "the matrix and its repeats make {runs} runs, and a sweep has at most {MAX_RUNS}"
        );
        let bytes = |settings: &[Setting]| -> u128 {
            settings.iter().flat_map(|setting| &setting.args).map(|arg| arg.len() as u128).sum()
        };
        let of_axis = |Axis { choices, .. }: &Axis| {
            let each = choices.iter().map(|one| bytes(&one.settings) + one.label.len() as u128);
            each.sum::<u128>() * runs / choices.len() as u128
        };
        let common = bytes(&self.common) + bytes(self.setup.as_slice());
        let total = common * runs + self.axes.iter().map(of_axis).sum::<u128>();
        ensure!(
            total <= MAX_TEXT.into(),
            "the options of its {runs} runs come to {}, and a sweep's have at most {}; \
             put a long command in a script",
            Size(total as u64),
            Size(MAX_TEXT),
        );
        Ok(())
    }

    /// Refuses a key of the matrix that is also common or set by an arm. An arm may override what
    /// is common, but overriding a value of the matrix would make a cell's label wrong.
    fn check_overlap(&self) -> Result<()> {
        let arms = self.axes.iter().filter(|axis| axis.name == ARM).flat_map(|axis| &axis.choices);
        for Setting { key, line, .. } in arms.flat_map(|arm| &arm.settings).chain(&self.common) {
            ensure!(
                self.axes.iter().all(|axis| axis.name != *key),
                "line {line}: {key} is in [matrix] too; keep one of the two"
            );
        }
        Ok(())
    }
}

impl Reader {
    fn new(text: &str) -> Self {
        Self {
            line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect(),
            keys: Keys::of(Place::Sweep),
        }
    }

    fn line(&self, span: Range<usize>) -> usize {
        self.line_starts.partition_point(|&start| start <= span.start) + 1
    }

    fn table<'a>(&self, key: &str, value: &'a Value) -> Result<&'a DeTable<'a>> {
        let line = self.line(value.span());
        value.get_ref().as_table().ok_or_else(|| anyhow!("line {line}: expected a table, [{key}]"))
    }

    /// Returns a table's normalized keys with their line numbers and values, in the order of the
    /// file.
    fn entries<'a>(&self, table: &'a DeTable) -> Result<Vec<(String, usize, &'a Value<'a>)>> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut plain = Vec::new();
        for (key, value) in entries {
            match (toml_file::plain_key(key.get_ref()), value.get_ref().as_table()) {
                (name, Some(variables)) if name == ENV => {
                    let mut variables: Vec<_> = variables.iter().collect();
                    variables.sort_by_key(|(key, _)| key.span().start);
                    let entry = |(key, value): (&Spanned<_>, _)| {
                        (format!("{ENV}.{key}"), self.line(key.span()), value)
                    };
                    plain.extend(variables.into_iter().map(entry));
                }
                (name, _) => plain.push((name, self.line(key.span()), value)),
            }
        }
        let mut seen = HashSet::new();
        if let Some((key, line, _)) = plain.iter().find(|(key, ..)| !seen.insert(key)) {
            bail!("line {line}: {key} is given twice");
        }
        Ok(plain)
    }

    fn count(&self, key: &str, value: &Value, least: u32, most: u32) -> Result<u32> {
        let count = scalar(value).and_then(|text| text.trim().parse().ok());
        count.filter(|count| (least..=most).contains(count)).ok_or_else(|| {
            anyhow!("line {}: {key} is a number from {least} to {most}", self.line(value.span()))
        })
    }

    fn axis(&self, name: String, line: usize, value: &Value) -> Result<Axis> {
        if OWN_KEYS.contains(&name.as_str()) {
            bail!("line {line}: {name} cannot vary; move it above [matrix]");
        }
        self.key(&name, line, &[])?;
        let values = list(value);
        ensure!(!values.is_empty(), "line {line}: {name} has no values");
        let mut seen = HashSet::new();
        let mut choices = Vec::new();
        for value in values {
            let line = self.line(value.span());
            let setting = self.setting(&name, line, value, &[])?;
            let label = setting.shown.clone();
            ensure!(
                seen.insert(label.clone()),
                "line {line}: {name} has {label:?} twice; to compare it with itself, use [arms]"
            );
            choices.push(Choice { label, settings: vec![setting] });
        }
        Ok(Axis { name, choices })
    }

    fn arms(&self, value: &Value) -> Result<Axis> {
        let mut arms: Vec<_> = self.table("arms.NAME", value)?.iter().collect();
        ensure!(!arms.is_empty(), "line {}: there is no [arms.NAME]", self.line(value.span()));
        arms.sort_by_key(|(label, _)| label.span().start);
        let choice = |(label, arm): (&Spanned<_>, &Value)| {
            let entries = self.entries(self.table("arms.NAME", arm)?)?;
            let settings = entries.iter().map(|(key, line, v)| self.setting(key, *line, v, &[]));
            Ok(Choice { label: label.to_string(), settings: settings.collect::<Result<_>>()? })
        };
        Ok(Axis { name: ARM.into(), choices: arms.into_iter().map(choice).collect::<Result<_>>()? })
    }

    fn key(&self, name: &str, line: usize, also: &[&str]) -> Result<&Key> {
        ensure!(!OWN_KEYS.contains(&name), "line {line}: {name} belongs above the first [table]");
        self.keys
            .find(variable(name).map_or(name, |_| ENV), also)
            .with_context(|| format!("line {line}"))
    }

    fn setting(&self, name: &str, line: usize, value: &Value, also: &[&str]) -> Result<Setting> {
        let (key, is_list) = (self.key(name, line, also)?, value.get_ref().is_array());
        ensure!(
            !is_list || key.takes_list() && variable(name).is_none(),
            "line {line}: {name} takes one value here; to try several, list them under [matrix]"
        );
        let words: Option<Vec<_>> = list(value).iter().map(scalar).collect();
        let words = words.ok_or_else(|| anyhow!("line {line}: {name} takes text or a number"))?;
        let assignment = variable(name).map(|name| vec![format!("{name}={}", words.concat())]);
        let args = key
            .arguments(assignment.as_ref().unwrap_or(&words), is_list)
            .with_context(|| format!("line {line}"))?;
        Ok(Setting { key: name.into(), line, args, shown: words.join(" ") })
    }
}

fn variable(key: &str) -> Option<&str> {
    key.strip_prefix(ENV)?.strip_prefix('.')
}

fn list<'a>(value: &'a Value<'a>) -> &'a [Value<'a>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
}

fn scalar(value: &Value) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_become_arguments_and_stay_text() {
        let text = "CPU_Features = ['+a', '-b']\nnetwork = true\nshadow-paging = false\n\
                    cpus = 1_024\nappend = '--out x'\ncommand = 'echo $HOME'";
        let file = SweepFile::parse(text).unwrap();
        let args: Vec<_> = file.common.iter().flat_map(|setting| &setting.args).collect();
        let options = ["--cpu-features=+a", "--cpu-features=-b", "--network", "--cpus=1024"];
        let rest = ["--append=--out x", "--", "bash", "-c", "echo $HOME"];
        assert_eq!(args, [&options[..], &rest].concat());
    }

    #[test]
    fn a_variable_is_a_key_of_its_own_and_keeps_its_case() {
        let text = "env.Mode = 'a b'\n[matrix]\nenv.THREADS = [1, 2]\n[arms.v1.x]\nENV.n = 0.5";
        let file = SweepFile::parse(text).unwrap();
        let last = |axis: &Axis| {
            (axis.name.clone(), axis.choices.last().unwrap().settings[0].args.concat())
        };
        assert_eq!(file.common[0].args, ["--env=Mode=a b"]);
        assert_eq!(last(&file.axes[0]), ("env.THREADS".into(), "--env=THREADS=2".into()));
        assert_eq!(last(&file.axes[1]), ("arm".into(), "--env=n=0.5".into()));
    }

    #[test]
    fn an_arms_name_may_have_dots() {
        let text =
            "[arms.v6.12]\n[arms.v6]\n[arms.'v5.4']\n[arms.v6.1.5-rc1]\ncpus = 2\n[arms.a.b]";
        let file = SweepFile::parse(text).unwrap();
        let arms = file.axes[0].choices.iter().map(|arm| (&*arm.label, arm.settings.len()));
        assert!(arms.eq([("v6.12", 0), ("v6", 0), ("v5.4", 0), ("v6.1.5-rc1", 1), ("a.b", 0)]));
    }

    #[test]
    fn mistakes_have_a_line_and_a_suggestion() {
        for (text, message) in [
            ("\n[matrix", "line 2: "),
            ("\nrepeat = 5", "line 2: there is no key \"repeat\"; did you mean repeats?"),
            (
                "[matrix]\nmemroy = ['1G']",
                "line 2: there is no key \"memroy\"; did you mean memory?",
            ),
            ("[matrix]\nkernels = []", "did you mean kernel?"),
            ("[matrix]\nsizes = ['1G']", "did you mean memory?"),
            (
                "[matirx]\nmemory = ['1G']",
                "line 1: there is no key \"matirx\"; did you mean matrix?",
            ),
            ("[matrix]\ncpus = []", "line 2: cpus has no values"),
            ("[matrix]\ncpus = [\n1,\n1]", "line 4: cpus has \"1\" twice"),
            ("[matrix]\nrepeats = 5", "line 2: repeats cannot vary"),
            ("[arms.a]\nrepeats = 5", "line 2: repeats belongs above"),
            ("[arms]\ncpus = 1", "line 2: expected a table, [arms.NAME]"),
            ("cpus = 1\n[matrix]\ncpus = [2]", "line 1: cpus is in [matrix] too"),
            ("cpus = 1\nCPUS = 2", "line 2: cpus is given twice"),
            ("memory = ['1G', '2G']", "line 1: memory takes one value here"),
            ("repeats = 0", "line 1: repeats is a number from 1 to 10000"),
            ("out = 'x'", "line 1: a sweep cannot set out"),
            ("network = 'maybe'", "true or false"),
            ("command = []", "the command is empty"),
            ("append = \"\\u0000\"", "NUL"),
            ("\nappend = '1\u{fffd}s'", "line 2: \"1\u{fffd}s\" is not in UTF-8"),
            ("[arms.a.matrix]", "line 1: matrix belongs above"),
            (&format!("repeats = 9999\ncommand = '{:9999}.'", ""), "have at most 64M"),
            (
                "repeats = 5001\n[matrix]\ncpus = [1, 2]",
                "10002 runs, and a sweep has at most 10000",
            ),
        ] {
            let error = format!("{:#}", SweepFile::parse(text).unwrap_err());
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
