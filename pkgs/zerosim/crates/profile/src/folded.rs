//! `profile.folded`: a line for each stack, with its frames from the outermost, and its nanoseconds.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zerosim_shared::size::{MIB, Size};
use zerosim_sys::files;

use crate::frame::{self, CHARGED, IDLE, KERNEL, SKIPPED, SPINNING};

const MAX_BYTES: u64 = 256 * MIB;
/// How many of a function's callers are given.
const CALLERS: usize = 3;

#[derive(Default)]
pub struct Folded(pub BTreeMap<String, u64>);

/// The kernel and a program can each have a function of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub name: String,
    pub in_kernel: bool,
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.in_kernel { " (kernel)" } else { "" })
    }
}

/// A stack's frames from the function that was running outwards, or `None` if the vCPU was idle.
fn from_innermost(stack: &str) -> Option<(Function, impl Iterator<Item = &str>)> {
    let mut frames = stack.rsplit(';').skip_while(|f| [SKIPPED, SPINNING, CHARGED].contains(f));
    let name = frames.next().filter(|name| *name != IDLE)?.into();
    Some((Function { name, in_kernel: stack.split(';').any(|frame| frame == KERNEL) }, frames))
}

impl Folded {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        files::open_plain(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is larger than {}", Size(MAX_BYTES));
        Self::parse(&text)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut folded = Self::default();
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let parts =
                line.trim().rsplit_once(' ').and_then(|(s, ns)| Some((s, ns.parse().ok()?)));
            let (stack, ns) = parts.with_context(|| format!("line {number} has no time"))?;
            let tame = |name: &str| match name.strip_suffix(']') {
                Some(start) => frame::plain(start) + "]",
                None => frame::plain(name),
            };
            folded.add(&stack.split(';').map(tame).collect::<Vec<_>>().join(";"), ns);
        }
        Ok(folded)
    }

    pub fn add(&mut self, stack: &str, ns: u64) {
        if ns > 0 {
            let sum = self.0.entry(stack.into()).or_default();
            *sum = sum.saturating_add(ns);
        }
    }

    /// Keeps the stacks whose outermost frame is `phase`.
    pub fn only(mut self, phase: &str) -> Self {
        self.0.retain(|stack, _| stack.split(';').next() == Some(phase));
        self
    }

    /// The seconds that the vCPUs have spent in each function itself, and not in those it calls.
    pub fn own_times(&self) -> BTreeMap<Function, f64> {
        let mut times = BTreeMap::new();
        for (stack, &ns) in &self.0 {
            if let Some((function, _)) = from_innermost(stack) {
                *times.entry(function).or_default() += ns as f64 / 1e9;
            }
        }
        times
    }

    /// The chain of calls by which `function` has spent most of its time, from its own caller out.
    pub fn callers(&self, function: &Function) -> Vec<String> {
        let mut chains = HashMap::<Vec<&str>, u128>::new();
        for (stack, &ns) in self.0.iter().filter(|(stack, _)| stack.contains(&function.name)) {
            if let Some((_, outer)) = from_innermost(stack).filter(|(own, _)| own == function) {
                let outer = outer.take_while(|name| *name == KERNEL || frame::is_function(name));
                let chain = outer.filter(|name| *name != KERNEL).take(CALLERS).collect();
                *chains.entry(chain).or_default() += u128::from(ns);
            }
        }
        let heaviest = chains.into_iter().map(|(chain, ns)| (ns, chain)).max();
        heaviest.into_iter().flat_map(|(_, chain)| chain).map(Into::into).collect()
    }
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(stack, ns)| writeln!(f, "{stack} {ns}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "[boot];[kernel];memset 9\n\
                        [command];[idle];[skipped] 7\n\
                        [command];[process a b];main;memset 1000000000\n\
                        [command];[process a b];main;read;[kernel];entry;memset;[charged] 2000000000\n\
                        [command];[unknown];[kernel];fault;memset 1000000000\n";

    #[test]
    fn a_functions_time_is_its_own_and_has_its_charges() {
        let folded = Folded::parse(TEXT).unwrap();
        assert_eq!(folded.to_string(), TEXT);
        let command = folded.only(frame::COMMAND);
        let [user, kernel] =
            [false, true].map(|in_kernel| Function { name: "memset".into(), in_kernel });
        assert_eq!(command.callers(&kernel), ["entry", "read", "main"]);
        assert_eq!(command.callers(&user), ["main"]);
        assert_eq!(command.own_times(), [(user, 1.0), (kernel, 3.0)].into());
    }

    #[test]
    fn a_damaged_file_is_tamed_or_refused() {
        assert_eq!(Folded::parse("a\x1b;b 1\r\n\r\n").unwrap().to_string(), "a?;b 1\n");
        assert_eq!(Folded::parse("a 1\nb").err().unwrap().to_string(), "line 2 has no time");
    }
}
