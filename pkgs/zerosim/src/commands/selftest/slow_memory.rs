//! Quartz's own test of slow memory: a chase of pointers must see the latency that was set.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use zerosim_model::spec::PlatformSpec;
use zerosim_shared::agent::GUEST_DIR;

use crate::logging;

const LATENCIES_NS: [u32; 3] = [200, 500, 1000];
/// The largest relative error that passes. It is the worst in Quartz's paper.
const MAX_ERROR: f64 = 0.09;
/// The settings of the `memlat` workloads to run. The last fits in the cache, so it must stay fast.
const WORKLOADS: [&str; 5] = ["chains=1", "chains=2", "chains=4", "chains=8", "size=2M"];
const MAX_CACHED_NS: f64 = 100.0;

/// Returns the reason why slow memory cannot be tested on this platform, if there is one.
pub fn obstacle(platform: &PlatformSpec) -> Result<Option<String>> {
    let plan =
        run(platform, LATENCIES_NS[0])?.arg("--dry-run").env_remove(logging::VARIABLE).output()?;
    let why = String::from_utf8_lossy(&plan.stderr);
    Ok(why.trim().strip_prefix("0sim: ").filter(|_| !plan.status.success()).map(Into::into))
}

pub fn check(platform: &PlatformSpec, out: &Path) -> Result<String> {
    let script = "for w; do 0sim-workload memlat:$w; done";
    let mut worst = 0_f64;
    for ns in LATENCIES_NS {
        let mut command = run(platform, ns)?;
        command.arg("--out").arg(std::path::absolute(out)?.join(format!("slow-{ns}ns")));
        command.args(["--", &format!("{GUEST_DIR}/bin/bash"), "-ec", script, "bash"]);
        worst = worst.max(judge(ns, &zerosim_sys::tool::call(command.args(WORKLOADS))?)?);
    }
    Ok(format!("1 to 8 chains saw 200 to 1000 ns within {:.1}%", 100.0 * worst))
}

fn run(platform: &PlatformSpec, ns: u32) -> Result<Command> {
    let mut command = Command::new(zerosim_sys::install::program()?);
    command.args(["run", "--quiet", "--memory=2G", "--window=0M", "--timeout=20m"]);
    command
        .arg(format!("--slow-memory=read={ns}ns"))
        .args(platform.to_flags())
        .stdin(Stdio::null());
    Ok(command)
}

/// Checks the latencies in a run's output against `ns`, and returns the largest relative error.
fn judge(ns: u32, output: &str) -> Result<f64> {
    let medians = output.lines().filter_map(|line| line.strip_prefix("latency_ns_p50: "));
    let mut seen = medians.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    ensure!(seen.len() == WORKLOADS.len(), "the target reported {} latencies", seen.len());
    let cached = seen.pop().unwrap_or_default();
    ensure!(cached < MAX_CACHED_NS, "at {ns} ns, a chain within the cache took {cached} ns");
    let worst = seen.iter().map(|seen| (seen / f64::from(ns) - 1.0).abs()).fold(0.0, f64::max);
    ensure!(worst <= MAX_ERROR, "at {ns} ns, 1, 2, 4 and 8 chains saw {seen:?}");
    Ok(worst)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chain_must_be_near_and_the_cache_fast() {
        let judge = |seen: &[u32]| {
            let output: String = seen.iter().map(|ns| format!("latency_ns_p50: {ns}\n")).collect();
            judge(1000, &output).map(|worst| (100.0 * worst).round()).ok()
        };
        assert_eq!(judge(&[1000, 920, 1010, 1050, 20]), Some(8.0));
        assert_eq!(judge(&[1000, 1000, 1000, 1100, 20]), None);
        assert_eq!(judge(&[1000, 1000, 1000, 1000, 1000]), None);
        assert_eq!(judge(&[1000]), None);
    }
}
