//! `0sim-cbmm`: cost-benefit memory management on a stock kernel, after Mansi, Tabatabai and Swift,
//! and the tools to study it with. Each tool runs a command, so they can be chained.
//!
//! `launch` stops a program at each `mapping` that it makes, and gives the kernel the advice that
//! the `judge` finds worth its cost.

mod child;
mod fragment;
mod generate;
mod judge;
mod launch;
mod mapping;
mod output;
mod thp;
mod trace;
mod usage;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use zerosim_cbmm::options::{Thp, interval, percent};
use zerosim_cbmm::profile;

use crate::judge::{Costs, Judge};

const REFUSED: u8 = 2;

/// Cost-benefit memory management on a stock kernel, and tools to study huge pages
#[derive(Parser)]
#[command(name = "0sim-cbmm", version)]
enum Tool {
    /// Run a command under a profile
    Run {
        /// Write each decision to cbmm.csv
        #[arg(long)]
        log: bool,
        profile: PathBuf,
        #[command(flatten)]
        command: Command,
    },
    /// Read a profile, and say which of its rules can never fire
    Check { profile: PathBuf },
    /// Run a command with huge pages in one range of addresses after another, and print a profile
    Profile(generate::Options),
    /// Run a command, and count the machine's page faults by latency and cause (root)
    Trace(Command),
    /// Run a command, and sample how much of its memory is in huge pages
    Usage {
        #[arg(value_parser = interval)]
        interval: Duration,
        #[command(flatten)]
        command: Command,
    },
    /// Break up so much of the free memory, and run a command
    Fragment {
        #[arg(value_parser = percent)]
        percent: u8,
        #[command(flatten)]
        command: Command,
    },
    /// Change the machine's settings of huge pages for as long as a command runs (root)
    Thp {
        #[arg(value_enum, ignore_case = true)]
        mode: Thp,
        #[command(flatten)]
        command: Command,
    },
}

#[derive(Args)]
struct Command {
    #[arg(last = true, required = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

fn main() -> ExitCode {
    ExitCode::from(dispatch(Tool::parse()).unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        REFUSED
    }))
}

fn dispatch(tool: Tool) -> Result<u8> {
    match tool {
        Tool::Run { log, profile, command } => run(&profile, log, &command.argv),
        Tool::Check { profile } => judge(&profile).map(|_| 0),
        Tool::Profile(options) => generate::run(&options).map(|()| 0),
        Tool::Trace(command) => trace::run(&command.argv),
        Tool::Usage { interval, command } => usage::run(interval, &command.argv),
        Tool::Fragment { percent, command } => fragment::run(percent, &command.argv),
        Tool::Thp { mode, command } => thp::run(mode, &command.argv),
    }
}

fn judge(path: &Path) -> Result<Judge> {
    let rules = profile::read(path).with_context(|| path.display().to_string())?;
    let judge = Judge::new(rules, Costs::of_this_machine());
    judge.futile().iter().for_each(output::say);
    Ok(judge)
}

fn run(profile: &Path, log: bool, argv: &[OsString]) -> Result<u8> {
    let mut judge = judge(profile)?;
    if log {
        judge.start_log()?;
    }
    let huge_by_default = thp::check_for_profile()?;
    let setup =
        launch::Setup { fixed_layout: judge.uses_addresses(), huge_by_default, stdout: None };
    let ending = launch::run(argv, setup, &mut |pid, mapping| judge.decide(pid, mapping))?;
    judge.finish()?;
    Ok(ending.status)
}
