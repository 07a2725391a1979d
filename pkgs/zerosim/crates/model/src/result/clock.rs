//! The `clock` of a result: how far its times can be trusted. docs/trust.md has the rules.

use std::time::Duration;

use serde::Serialize;
use zerosim_sys::cores::Cores;

use crate::clock::Reading;
use crate::settings::{Clock, Engine, Idle, Platform, Target};

/// The most leak and the most spinning that a sound run may have, as fractions of the time that the
/// average vCPU ran.
const MOST_LEAK: f64 = 0.01;
const MOST_SPIN: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    Sound,
    #[default]
    Doubtful,
}

#[derive(Default, Serialize)]
pub struct ClockRecord {
    pub verdict: Trust,
    pub doubts: Vec<String>,
    /// The clock's figures, or `None` if the target has not been on the virtual clock.
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

#[derive(Serialize)]
pub struct Figures {
    drift_s: f64,
    idle: Idle,
    hidden_share: f64,
    run_s: f64,
    leak_s: Option<f64>,
    stolen_s: f64,
    spin_s: f64,
    skipped_s: f64,
    io_wait_s: f64,
    exits: u64,
    credit_cycles: u64,
    windows: u64,
    locks: u64,
    ordered_reads: u64,
    deferred_interrupts: u64,
    late_interrupts: u64,
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn shown(seconds: f64) -> String {
    format!("{:.1?}", Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

impl Figures {
    fn new(drift: Duration, idle: Idle, tsc_khz: u64, reading: &Reading) -> Self {
        let Reading { status, credit_cycles, leak_cycles, stolen_ns } = reading;
        let seen = status.target_ns.saturating_sub(status.skipped_ns);
        let vcpus = f64::from(status.nr_vcpus.max(1));
        let run_s = seconds(status.run_ns);
        let leak_s = |cycles| {
            let exits_s = status.exits as f64 / vcpus * cycles as f64 / (tsc_khz as f64 * 1e3);
            (exits_s - seconds(status.credited_ns)).clamp(0.0, run_s)
        };
        Self {
            drift_s: drift.as_secs_f64(),
            idle,
            hidden_share: status.hidden_ns as f64 / (status.hidden_ns + seen).max(1) as f64,
            run_s,
            leak_s: leak_cycles.map(leak_s),
            stolen_s: seconds(*stolen_ns) / vcpus,
            spin_s: seconds(status.spin_ns),
            skipped_s: seconds(status.skipped_ns),
            io_wait_s: seconds(status.held_ns),
            exits: status.exits,
            credit_cycles: *credit_cycles,
            windows: status.windows,
            locks: status.locks,
            ordered_reads: status.ordered_reads,
            deferred_interrupts: status.deferred_irqs,
            late_interrupts: status.late_irqs,
        }
    }

    fn doubts(&self, reading: &Reading, can_calibrate: bool) -> Vec<String> {
        let Reading { status, credit_cycles, .. } = reading;
        let percent = |part: f64| format!("{:.1}% of its running time", 100.0 * part / self.run_s);
        let mut doubts = Vec::new();
        match self.leak_s {
            None => doubts.push("what an exit leaks could not be measured".into()),
            Some(leak) if leak > MOST_LEAK * self.run_s => {
                let is_cure = can_calibrate && *credit_cycles == 0;
                let cure = if is_cure { "; run 0sim calibrate" } else { "" };
                doubts.push(format!("exits leaked about {}{cure}", percent(leak)));
            }
            Some(_) => {}
        }
        if self.stolen_s > MOST_LEAK * self.run_s {
            let stolen = percent(self.stolen_s);
            doubts.push(format!("other work on the machine outside took about {stolen}"));
        }
        if self.spin_s > MOST_SPIN * self.run_s {
            let spin = percent(self.spin_s);
            doubts.push(format!("it spun for {spin}; see whether another --drift agrees"));
        }
        if seconds(status.peak_skew_ns) > 2.0 * self.drift_s {
            let skew = shown(seconds(status.peak_skew_ns));
            doubts.push(format!("its vCPUs got {skew} apart, which is over twice --drift"));
        }
        if status.hold_timeouts > 0 {
            doubts.push("QEMU stayed busy for over 30s, and the clock went on without it".into());
        }
        if status.detaches > 0 {
            doubts.push("QEMU stopped running a vCPU, and the others went on without it".into());
        }
        doubts
    }
}

impl ClockRecord {
    pub fn new(target: &Target, platform: &Platform, reading: Option<&Reading>) -> Self {
        let engine = platform.engine;
        let figures = reading.map(|r| Figures::new(target.drift, target.idle, target.tsc_khz, r));
        let mut doubts = Vec::new();
        if engine == Engine::Tcg {
            doubts.push("it is an emulator's running time".into());
        }
        if target.has_loose_clock {
            doubts.push("--loose-clock lets its clocks step back and stand still".into());
        }
        doubts.extend(platform.cores.as_ref().and_then(Cores::doubt).map(String::from));
        match (&figures, reading) {
            (Some(figures), Some(reading)) if reading.status.exits > 0 => doubts
                .extend(figures.doubts(reading, matches!(engine, Engine::Host | Engine::Exact))),
            _ if target.ground_truth => {}
            _ if target.clock == Clock::Host => doubts.push("--clock host hides nothing".into()),
            _ => doubts.push("the target has not run".into()),
        }
        let verdict = if doubts.is_empty() { Trust::Sound } else { Trust::Doubtful };
        Self { verdict, doubts, figures }
    }

    pub fn summary(&self, peak_skew_s: f64) -> String {
        let verdict = if self.verdict == Trust::Sound { "sound" } else { "doubtful" };
        let Some(figures) = &self.figures else { return verdict.into() };
        format!(
            "{verdict}: {:.0}% hidden, peak skew {}, leak {}, spinning {}",
            100.0 * figures.hidden_share,
            shown(peak_skew_s),
            figures.leak_s.map_or("unknown".into(), shown),
            shown(figures.spin_s),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Status;

    /// Judges a reading after `change` has edited it. It starts as two vCPUs that have each run for
    /// a second, at 1 GHz, with a quantum of 1 ms.
    fn judge(change: impl Fn(&mut Reading)) -> (Figures, String) {
        let status = Status {
            nr_vcpus: 2,
            target_ns: 5_000_000_000,
            skipped_ns: 4_000_000_000,
            run_ns: 1_000_000_000,
            hidden_ns: 3_000_000_000,
            peak_skew_ns: 2_000_000,
            spin_ns: 100_000_000,
            exits: 20_000,
            ..Status::default()
        };
        let mut reading =
            Reading { status, credit_cycles: 0, leak_cycles: Some(1000), stolen_ns: 20_000_000 };
        change(&mut reading);
        let figures = Figures::new(Duration::from_millis(1), Idle::Auto, 1_000_000, &reading);
        let doubts = figures.doubts(&reading, true).join("\n");
        (figures, doubts)
    }

    #[test]
    fn a_run_at_every_limit_is_sound() {
        let (figures, doubts) = judge(|_| {});
        assert_eq!((figures.hidden_share, figures.leak_s, &*doubts), (0.75, Some(0.01), ""));
    }

    #[test]
    fn the_leak_is_less_by_what_was_really_credited() {
        let (figures, _) = judge(|r| (r.credit_cycles, r.status.credited_ns) = (900, 5_000_000));
        assert_eq!(figures.leak_s, Some(0.005));
    }

    #[test]
    fn each_doubt_has_its_cause() {
        let doubt = |change: fn(&mut Reading)| judge(change).1;
        assert_eq!(
            doubt(|r| r.status.exits *= 2),
            "exits leaked about 2.0% of its running time; run 0sim calibrate"
        );
        assert!(doubt(|r| (r.status.exits, r.credit_cycles) = (40_000, 1)).ends_with("time"));
        assert!(doubt(|r| r.leak_cycles = None).contains("could not be measured"));
        assert!(doubt(|r| r.stolen_ns *= 2).contains("outside took about 2.0%"));
        assert!(doubt(|r| r.status.spin_ns *= 2).starts_with("it spun for 20.0%"));
        assert!(doubt(|r| r.status.peak_skew_ns *= 2).contains("4.0ms apart"));
        assert!(doubt(|r| r.status.hold_timeouts = 1).contains("stayed busy"));
        assert!(doubt(|r| r.status.detaches = 1).contains("stopped running a vCPU"));
    }
}
