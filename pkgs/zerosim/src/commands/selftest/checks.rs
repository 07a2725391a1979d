//! The targets that `0sim selftest` runs, and what it requires of each.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use zerosim_model::spec::PlatformSpec;
use zerosim_shared::agent::GUEST_DIR;
use zerosim_shared::size::Size;

/// The options of every tested run. The window is an eighth of the data, so that most of the data
/// has to leave it and come back.
const COMMON: &str = "--memory 1G --window 32M --append quiet --timeout 20m --quiet";
pub const STALL: &str = "5s";
const MAX_LEAK_MS: f64 = 50.0;

pub const ON_VIRTUAL_CLOCK: &str = "
    0sim-workload stall
    0sim-workload rdtsc:across=cpuid,samples=20000
    0sim-workload verify:size=256M";
pub const ON_HOST_CLOCK: &str = "0sim-workload stall";
/// The script for two vCPUs. Two processes fill memory at once, so that each evicts what the other
/// is using.
pub const ON_TWO_VCPUS: &str = "
    echo online_cpus: $(nproc)
    0sim-workload verify:size=64M,seed=1 >/dev/null & other=$!
    0sim-workload verify:size=64M,seed=2
    wait $other";

pub struct Tested {
    result: Value,
    /// The metrics that the workloads printed.
    metrics: HashMap<String, u64>,
    /// Why the run failed, if it did.
    failure: Option<String>,
}

impl Tested {
    pub fn run(platform: &PlatformSpec, out: &Path, options: &str, script: &str) -> Result<Self> {
        let output = Command::new(zerosim_sys::install::program()?)
            .arg("run")
            .args(COMMON.split(' ').chain(options.split(' ')))
            .args(platform.to_flags())
            .arg("--out")
            .arg(std::path::absolute(out)?)
            .args(["--", &format!("{GUEST_DIR}/bin/bash"), "-ec"])
            .arg(format!("PATH={GUEST_DIR}/libexec:{GUEST_DIR}/bin\n{script}"))
            .stdin(Stdio::null())
            .output()?;
        let complaint = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
        let Ok(result) = fs::read(out.join("result.json")) else { bail!(complaint) };
        let metric = |line: &str| {
            let (name, value) = line.split_once(": ")?;
            Some((name.into(), value.parse().ok()?))
        };
        Ok(Self {
            result: serde_json::from_slice(&result)?,
            metrics: String::from_utf8_lossy(&output.stdout).lines().filter_map(metric).collect(),
            failure: (!output.status.success()).then_some(complaint),
        })
    }

    fn metric(&self, name: &str) -> Result<u64> {
        let missing = || self.failure.clone().unwrap_or(format!("the target reported no {name}"));
        self.metrics.get(name).copied().with_context(missing)
    }

    pub fn kernel(&self) -> Result<String> {
        let [kernel, pool, codec] = ["kernel", "zswap_pool", "zswap_compressor"]
            .map(|name| self.result["platform"][name].as_str().unwrap_or_default());
        ensure!(!kernel.is_empty(), self.failure.clone().unwrap_or_default());
        let text = format!("Linux {kernel}, zswap with {pool} and {codec}");
        ensure!((pool, codec) == ("ztier", "stride"), "{text}, not ztier and stride");
        Ok(text)
    }

    pub fn memory(&self) -> Result<String> {
        let verified = Size(self.metric("verified_bytes")?);
        let [dropped, compressed, decompressed, spilled] =
            ["dropped", "compressed", "decompressed", "spilled"].map(|path| {
                Size(self.result["memory"][format!("{path}_bytes")].as_u64().unwrap_or(0))
            });
        let text = format!(
            "{verified} came back intact; {dropped} dropped, {compressed} compressed, {spilled} spilled"
        );
        ensure!(dropped.0 > 0, "{text}; zbit did nothing, so are huge pages off?");
        ensure!(compressed.0 > 0 && decompressed.0 > 0, "{text}; zswap was not used");
        Ok(text)
    }

    /// Checks that Linux can rely on its TSC, with `credit` cycles taken off at each exit.
    pub fn tsc(&self, credit: u64) -> Result<String> {
        let (steps_back, gap) = (self.metric("steps_back")?, self.metric("gap_cycles_p50")?);
        let used = self.result["clock"]["credit_cycles"].as_u64().unwrap_or(0);
        let text = format!("with a credit of {used} cycles, a CPUID takes Linux {gap}");
        ensure!(steps_back == 0, "{text}, and the TSC stepped back {steps_back} times");
        ensure!(used == credit, "{text}; exits have become shorter than the credit of {credit}");
        Ok(format!("{text}, and the TSC never stepped back"))
    }

    pub fn vcpus(&self) -> Result<String> {
        let (online, verified) = (self.metric("online_cpus")?, self.metric("verified_bytes")?);
        if let Some(failure) = &self.failure {
            bail!("{failure}");
        }
        ensure!(online == 2, "only {online} of 2 vCPUs came up");
        let skew_ms = 1e3 * self.result["time"]["peak_skew_s"].as_f64().unwrap_or(0.0);
        Ok(format!("two kept {} each intact, at most {skew_ms:.3} ms apart", Size(verified)))
    }

    /// Describes the verdict on the run's clock, with any doubts. A doubt does not fail the
    /// selftest.
    pub fn verdict(&self) -> String {
        let clock = &self.result["clock"];
        let doubts = clock["doubts"].as_array().into_iter().flatten();
        let parts: Vec<_> = doubts.filter_map(Value::as_str).collect();
        let verdict = clock["verdict"].as_str().unwrap_or_default();
        if parts.is_empty() { verdict.into() } else { format!("{verdict}: {}", parts.join("; ")) }
    }

    /// Describes how long the stall seemed to the target, and says whether that is short enough to
    /// count as hidden.
    fn stall(&self) -> Result<(String, bool)> {
        let ms = self.metric("stall_target_ns")? as f64 / 1e6;
        Ok((format!("a {STALL} stop of QEMU added {ms:.3} ms of target time"), ms < MAX_LEAK_MS))
    }

    pub fn clock(&self) -> Result<String> {
        let (text, hidden) = self.stall()?;
        ensure!(hidden, "{text}; the limit is {MAX_LEAK_MS} ms");
        Ok(text)
    }

    pub fn control(&self) -> Result<String> {
        let (text, hidden) = self.stall()?;
        ensure!(!hidden, "with --clock host, {text}, so the clock check proves nothing");
        Ok(format!("with --clock host, {text}, and fails that check as it should"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tested(metric: &str, value: u64, result: Value) -> Tested {
        Tested { result, metrics: [(metric.into(), value)].into(), failure: None }
    }

    #[test]
    fn the_clock_passes_under_50_ms_and_the_control_from_there() {
        for (ns, hidden) in [(49_999_999, true), (50_000_000, false)] {
            let run = tested("stall_target_ns", ns, Value::Null);
            assert_eq!((run.clock().is_ok(), run.control().is_ok()), (hidden, !hidden));
        }
        let silent = tested("other", 0, Value::Null);
        assert!(silent.clock().is_err() && silent.control().is_err());
    }

    #[test]
    fn the_tsc_must_never_step_back_and_must_have_had_its_credit() {
        let passes = |steps_back, used| {
            let mut run =
                tested("steps_back", steps_back, json!({ "clock": { "credit_cycles": used } }));
            run.metrics.insert("gap_cycles_p50".into(), 30);
            run.tsc(18).is_ok()
        };
        assert_eq!([passes(0, 18), passes(1, 18), passes(0, 0)], [true, false, false]);
    }

    #[test]
    fn both_vcpus_must_come_up_and_finish() {
        let passes = |online, failure: Option<&str>| {
            let mut run = tested("online_cpus", online, Value::Null);
            run.metrics.insert("verified_bytes".into(), 1);
            Tested { failure: failure.map(Into::into), ..run }.vcpus().is_ok()
        };
        assert_eq!([passes(2, None), passes(1, None), passes(2, Some("x"))], [true, false, false]);
    }

    #[test]
    fn intact_memory_that_never_left_proves_nothing() {
        let check = |dropped, compressed| {
            let memory = json!({
                "dropped_bytes": dropped, "compressed_bytes": compressed, "decompressed_bytes": 1,
            });
            tested("verified_bytes", 1, json!({ "memory": memory })).memory().is_ok()
        };
        assert_eq!([check(1, 1), check(0, 1), check(1, 0)], [true, false, false]);
    }
}
