//! Sends a sweep's missing cells to a Slurm cluster, as a job array.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use zerosim_model::sweep::Plan;
use zerosim_sys::files::{self, Readers};
use zerosim_sys::say;
use zerosim_sys::tool::call;

use super::progress::Tally;

/// The batch script of each task. Paths come as its arguments, and not through `--output`, in which
/// Slurm would expand them.
const SCRIPT: &str = r#"#!/bin/sh
# usage: slurm.sh 0SIM SWEEP_DIRECTORY
exec >>"$2/slurm-$SLURM_ARRAY_JOB_ID.$SLURM_ARRAY_TASK_ID.log" 2>&1
[ -x "$1" ] || set -- 0sim "$2"
exec "$1" internal sweep-task "$2" "$SLURM_ARRAY_TASK_ID"
"#;

#[derive(Debug, thiserror::Error)]
#[error("sbatch is not on PATH; run this on a machine of the Slurm cluster")]
pub struct NoSlurm;

pub fn check() -> Result<(), NoSlurm> {
    which::which("sbatch").map(drop).or(Err(NoSlurm))
}

pub fn submit(dir: &Path, plan: &Plan, options: &[OsString]) -> Result<()> {
    let (tally, missing) = Tally::of(dir, plan.cells.iter());
    let tasks: BTreeSet<_> = missing.iter().map(|cell| cell.task).collect();
    if tasks.is_empty() {
        say!("0sim: all {} runs are done", tally.total);
        return Ok(());
    }
    let script = dir.join("slurm.sh");
    files::publish(&script, SCRIPT, Readers::AsUmaskSays)?;
    let list: Vec<_> = tasks.iter().map(usize::to_string).collect();
    let mut sbatch = Command::new("sbatch");
    // A target's timings need the box to themselves.
    sbatch.args(["--parsable", "--exclusive", "--requeue", "--job-name=0sim", "--chdir=/"]);
    sbatch.args(["--output=/dev/null", &format!("--array={}", list.join(","))]).args(options);
    let job = call(sbatch.arg(script).arg(zerosim_sys::install::program()?).arg(dir))?;
    let job = job.trim().split(';').next().unwrap_or_default();
    say!("0sim: {} runs, in {} tasks; see squeue --job {job}", missing.len(), tasks.len());
    Ok(writeln!(std::io::stdout(), "{job}")?)
}
