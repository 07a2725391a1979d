//! Measures what an exit adds to a target's clock on this platform, and how much of that is safe to
//! take off.

use std::arch::x86_64::__cpuid;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use zerosim_model::clock::{Calibration, Leak, MAX_CREDIT_CYCLES};
use zerosim_sys::cpus::Cpus;

use super::device::Credit;
use super::probe::{Gaps, KINDS, Probe};

/// How long a calibration samples each CPU. It is long enough for the CPU to reach its top speed,
/// at which exits are shortest.
const SPELL: Duration = Duration::from_millis(100);
const INTERRUPTS_A_ROUND: usize = 4;

fn leak_of(samples: &[Gaps]) -> Leak {
    let base = samples.iter().map(|gaps| gaps.without).min().unwrap_or(0);
    let leak = |gaps: &Gaps| u64::try_from(gaps.with_exit.saturating_sub(base)).unwrap_or(0);
    let mut leaks: Vec<_> = samples.iter().map(leak).collect();
    leaks.sort_unstable();
    let at = |index| leaks.get(index).copied().unwrap_or(0);
    Leak { least: at(0), typical: at(leaks.len() / 2) }
}

/// Describes what decides the length of an exit: the processor, the kernel and its mitigations.
pub fn fingerprint() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| cpuinfo.lines().find(|line| line.starts_with(name)).unwrap_or_default();
    let mut parts = vec![field("model name").to_owned(), field("microcode").to_owned()];
    parts.extend(mitigations().into_iter().map(|(_, state)| state));
    parts.extend(fs::read_to_string("/proc/version"));
    parts.join(";").split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Lists each vulnerability of this processor, by Linux's name, and what the kernel does about it.
pub fn mitigations() -> Vec<(String, String)> {
    let flaws = fs::read_dir("/sys/devices/system/cpu/vulnerabilities").into_iter().flatten();
    let read = |flaw: fs::DirEntry| {
        let state = fs::read_to_string(flaw.path()).ok()?.trim().to_owned();
        (state != "Not affected").then(|| (flaw.file_name().to_string_lossy().into(), state))
    };
    let mut all: Vec<_> = flaws.flatten().filter_map(read).collect();
    all.sort();
    all
}

/// The outcome of a quick measurement with the probe, which is made just before a run.
pub struct Glance {
    /// What the dearest kind of exit typically adds, with no credit.
    pub leak_cycles: u64,
    pub credit: Credit,
}

/// Measures the leak quickly, and checks a calibrated credit against it. The credit is dropped if
/// exits have become shorter than it since the calibration.
pub fn glance(credit_cycles: u64) -> Result<Glance> {
    let leaks: Vec<_> = Probe::new(0)?.round(0)?.iter().map(|samples| leak_of(samples)).collect();
    let leak_cycles = leaks.iter().map(|leak| leak.typical).max().unwrap_or(0);
    let mut credit = Credit::default();
    if credit_cycles > 0 && leaks.iter().all(|leak| leak.least >= credit_cycles) {
        // Probe again with the credit, since only then does the kernel time empty runs.
        let mut probe = Probe::new(credit_cycles)?;
        if steps_back(&probe.round(0)?) == 0 {
            credit = Credit { cycles: credit_cycles, empty_run_cycles: probe.shortest_run()? };
        }
    }
    Ok(Glance { leak_cycles, credit })
}

fn steps_back(samples: &[Vec<Gaps>]) -> usize {
    samples.iter().flatten().filter(|gaps| gaps.with_exit.min(gaps.without) < 0).count()
}

pub fn calibrate() -> Result<Calibration> {
    let mut probe = Probe::new(0)?;
    let leaks: Vec<_> = on_each_cpu(&mut probe)?.iter().map(|samples| leak_of(samples)).collect();
    let credit_cycles = credit(&leaks, is_in_a_vm());

    let steps_back = steps_back(&on_each_cpu(&mut Probe::new(credit_cycles)?)?);
    ensure!(
        steps_back == 0,
        "a credit of {credit_cycles} cycles turned the TSC back {steps_back} times; \
         try again while the machine is idle"
    );
    Ok(Calibration {
        fingerprint: fingerprint(),
        tsc_khz: probe.tsc_khz()?,
        leaks: KINDS.map(String::from).into_iter().zip(leaks).collect(),
        credit_cycles,
    })
}

/// Chooses the credit, which is 90% of the shortest exit. In a VM, exits are the outer machine's
/// work and may get faster at any time. So the credit is 0 there, unless the typical exit of each
/// kind is as short as the shortest.
fn credit(leaks: &[Leak], is_in_a_vm: bool) -> u64 {
    if is_in_a_vm && leaks.iter().any(|leak| leak.least != leak.typical) {
        return 0;
    }
    leaks.iter().map(|leak| leak.least * 9 / 10).min().unwrap_or(0).min(MAX_CREDIT_CYCLES)
}

#[allow(unused_unsafe, reason = "safe only in Rust versions later than our oldest")]
fn is_in_a_vm() -> bool {
    // SAFETY: every x86-64 processor has CPUID.
    unsafe { __cpuid(1) }.ecx >> 31 != 0
}

/// Samples each kind of exit on every CPU that we may use, since cores differ and a target may run
/// on any of them.
fn on_each_cpu(probe: &mut Probe) -> Result<Vec<Vec<Gaps>>> {
    let mut sample = || {
        let mut all = vec![Vec::new(); KINDS.len()];
        for cpu in Cpus::allowed().0 {
            Cpus([cpu].into()).confine_this_thread()?;
            let end = Instant::now() + SPELL;
            loop {
                for (kind, samples) in all.iter_mut().zip(probe.round(INTERRUPTS_A_ROUND)?) {
                    kind.extend(samples);
                }
                // An emulator that counts instructions has nothing more to show.
                let is_constant = all[0].iter().all(|gaps| gaps.with_exit == all[0][0].with_exit);
                if is_constant || Instant::now() >= end {
                    break;
                }
            }
        }
        Ok(all)
    };
    // Sample on a new thread, so that the caller's CPU affinity stays as it is.
    thread::scope(|scope| {
        scope.spawn(&mut sample).join().map_err(|_| anyhow!("the probe failed"))?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_what_the_exit_adds_to_the_shortest_plain_gap() {
        let samples = [(900, 40), (700, 30), (5000, 900)];
        let samples = samples.map(|(with_exit, without)| Gaps { with_exit, without });
        assert_eq!(leak_of(&samples), Leak { least: 670, typical: 870 });
    }

    #[test]
    fn the_credit_stays_under_the_shortest_exit_of_any_kind() {
        let varied = [Leak { least: 1000, typical: 1100 }, Leak { least: 800, typical: 2000 }];
        assert_eq!([false, true].map(|in_a_vm| credit(&varied, in_a_vm)), [720, 0]);
        assert_eq!(credit(&[Leak { least: 20, typical: 20 }], true), 18);
    }
}
