//! A set of the platform's CPUs.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::str::FromStr;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpus(pub BTreeSet<usize>);

impl Cpus {
    /// Returns the CPUs that this thread may run on.
    pub fn allowed() -> Self {
        let set = sched_getaffinity(None).unwrap_or_default();
        Self((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
    }

    /// Keeps the process that `command` starts, and all its threads, on these CPUs. They must be
    /// online.
    pub fn confine(&self, command: &mut Command) {
        let set = self.to_set();
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &set)?)) };
    }

    pub fn confine_this_thread(&self) -> std::io::Result<()> {
        Ok(sched_setaffinity(None, &self.to_set())?)
    }

    fn to_set(&self) -> CpuSet {
        let mut set = CpuSet::new();
        self.0.iter().for_each(|&cpu| set.set(cpu));
        set
    }
}

/// Parses a list of CPUs in Linux's notation, such as `0,4-7`.
impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let error = || format!("expected CPU numbers below {}, such as 2,4-7", CpuSet::MAX_CPU);
        Ok(Self(ranges.ok_or_else(error)?.into_iter().flatten().collect()))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_have_numbers_and_ranges() {
        assert_eq!("5, 0-2,1\n".parse(), Ok(Cpus([0, 1, 2, 5].into())));
        for text in ["", "1,", "3-1", "-1", "0-99999999999", "all"] {
            assert!(text.parse::<Cpus>().is_err(), "{text}");
        }
    }
}
