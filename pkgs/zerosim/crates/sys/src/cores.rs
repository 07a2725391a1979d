//! The kinds of core that this machine has, and how their speed is managed.
//!
//! Target time is the time that a core takes. If a vCPU moved between a performance core and an
//! efficiency core, the target would speed up and slow down for no reason of its own. So a run is
//! kept on the fast ones, and its result says what it ran on.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::cpus::Cpus;

/// A core counts as slow if its top speed is under this fraction of the fastest core's. Cores of
/// one kind differ by only a few percent.
const SAME_KIND: f64 = 0.85;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The machine has only one kind of core.
    Uniform,
    Performance,
    Efficiency,
    Mixed,
}

/// Describes the cores that a run uses. A field is `None` if Linux does not report it, as in most
/// VMs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cores {
    pub kind: Kind,
    pub governor: Option<String>,
    pub turbo: Option<bool>,
    pub smt: Option<bool>,
    /// The fast CPUs to keep the run on. It is set only if the run would otherwise get a mix of
    /// kinds.
    #[serde(skip)]
    pub confined_to: Option<Cpus>,
}

impl Cores {
    /// Chooses the cores for a run: `pin` if it is given, or else the fastest kind in `allowed`.
    /// `devices` is the path of `/sys/devices`.
    pub fn choose(devices: &Path, allowed: &Cpus, pin: Option<&Cpus>) -> Self {
        let read =
            |path: &str| Some(fs::read_to_string(devices.join(path)).ok()?.trim().to_owned());
        let cpufreq = |cpu, name: &str| read(&format!("system/cpu/cpu{cpu}/cpufreq/{name}"));
        let online: Cpus =
            read("system/cpu/online").and_then(|l| l.parse().ok()).unwrap_or_default();

        // Intel's hybrids list their efficiency cores. Others are known by their top speed.
        let speed = |cpu| cpufreq(cpu, "cpuinfo_max_freq")?.parse::<u32>().ok();
        let slow: BTreeSet<_> = match read("cpu_atom/cpus").and_then(|list| list.parse().ok()) {
            Some(Cpus(atoms)) => atoms,
            None => {
                let top = online.0.iter().filter_map(|&cpu| speed(cpu)).max().unwrap_or(0);
                let is_slow = |khz| f64::from(khz) < SAME_KIND * f64::from(top);
                online.0.iter().copied().filter(|&cpu| speed(cpu).is_some_and(is_slow)).collect()
            }
        };

        let fast = Cpus(&allowed.0 - &slow);
        let is_mix = pin.is_none() && !fast.0.is_empty() && fast != *allowed;
        let used = if is_mix { &fast } else { pin.unwrap_or(allowed) };
        let governors: BTreeSet<_> =
            used.0.iter().filter_map(|&cpu| cpufreq(cpu, "scaling_governor")).collect();
        let flag = |path| read(&format!("system/cpu/{path}")).map(|value| value == "1");
        Self {
            kind: match used.0.intersection(&slow).count() {
                _ if slow.is_empty() => Kind::Uniform,
                0 => Kind::Performance,
                count if count == used.0.len() => Kind::Efficiency,
                _ => Kind::Mixed,
            },
            governor: Some(Vec::from_iter(governors).join(",")).filter(|names| !names.is_empty()),
            turbo: flag("intel_pstate/no_turbo").map(|is_off| !is_off).or(flag("cpufreq/boost")),
            smt: flag("smt/active"),
            confined_to: is_mix.then_some(fast),
        }
    }

    /// Returns a reason why the same work may not always have taken the same time on these cores.
    pub fn doubt(&self) -> Option<&'static str> {
        if self.kind == Kind::Mixed {
            return Some("it moved between fast and slow cores; give --pin only one kind");
        }
        let is_mixed = self.governor.as_ref().is_some_and(|names| names.contains(','));
        is_mixed.then_some("its cores have different cpufreq governors; give them all one")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls `Cores::choose` on a made-up `/sys/devices` that has CPUs 0 to 3 and `files`.
    fn choose(files: &[(&str, &str)], allowed: &str, pin: Option<&str>) -> Cores {
        let devices = tempfile::tempdir().unwrap();
        for (name, text) in [("system/cpu/online", "0-3")].iter().chain(files) {
            let path = devices.path().join(name.replace('@', "system/cpu/cpu"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let pin = pin.map(|pin| pin.parse().unwrap());
        Cores::choose(devices.path(), &allowed.parse().unwrap(), pin.as_ref())
    }

    #[test]
    fn a_run_keeps_to_the_fast_cores_unless_it_is_told_otherwise() {
        let intel = [("cpu_atom/cpus", "2-3")];
        let amd = [
            ("@0/cpufreq/cpuinfo_max_freq", "5100000"),
            ("@1/cpufreq/cpuinfo_max_freq", "4900000"),
            ("@2/cpufreq/cpuinfo_max_freq", "3300000"),
            ("@3/cpufreq/cpuinfo_max_freq", "3300000"),
        ];
        for files in [&intel[..], &amd] {
            for (allowed, pin, kind, confined_to) in [
                ("0-3", None, Kind::Performance, Some("0,1")),
                ("1-2", None, Kind::Performance, Some("1")),
                ("0-1", None, Kind::Performance, None),
                ("2-3", None, Kind::Efficiency, None),
                ("0-3", Some("3"), Kind::Efficiency, None),
                ("0-3", Some("1-2"), Kind::Mixed, None),
            ] {
                let cores = choose(files, allowed, pin);
                assert_eq!(cores.doubt().is_some(), kind == Kind::Mixed);
                let found = cores.confined_to.map(|cpus| cpus.to_string());
                assert_eq!((cores.kind, found.as_deref()), (kind, confined_to));
            }
        }
    }

    #[test]
    fn what_manages_the_speed_is_recorded() {
        let silent = choose(&[], "0-3", None);
        assert_eq!((silent.kind, &silent.governor, silent.turbo), (Kind::Uniform, &None, None));

        let files = [
            ("@0/cpufreq/scaling_governor", "performance"),
            ("@1/cpufreq/scaling_governor", "powersave"),
            ("system/cpu/intel_pstate/no_turbo", "0"),
            ("system/cpu/smt/active", "1"),
        ];
        let one = choose(&files, "1", None);
        assert_eq!((one.governor.as_deref(), one.doubt()), (Some("powersave"), None));
        assert_eq!((one.turbo, one.smt), (Some(true), Some(true)));
        assert!(choose(&files, "0-1", None).doubt().unwrap().contains("governors"));
    }
}
