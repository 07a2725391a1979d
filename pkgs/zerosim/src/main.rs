//! `0sim`: run a Linux machine with terabytes of RAM on a small box.
//!
//! A run goes from `cli` through `preflight` to `run`, which faces the user and writes the result.
//! The target itself is started and watched by a `session` on the platform. The two talk over
//! `protocol`, whether the platform is this machine or a VM that `run` has booted.

mod appliance;
mod cli;
mod cpus;
mod doctor;
mod install;
mod kernel;
mod limits;
mod machine;
mod manuals;
mod metrics;
mod plan;
mod preflight;
mod protocol;
mod qemu;
mod result;
mod run;
mod selftest;
mod session;
mod settings;
mod swap;
mod tool;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::appliance::declared::Declared;
use crate::appliance::{monitor, units};
use crate::cli::{Cli, Command, Internal};
use crate::limits::Refusal;
use crate::result::status;

fn main() -> ExitCode {
    ExitCode::from(dispatch(Cli::parse().command).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "0sim: {error:#}");
        if error.is::<Refusal>() { status::REFUSED } else { status::SIMULATOR }
    }))
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Selftest { platform, out } => selftest::run(&platform, out.as_deref()),
        Command::Status { json } => appliance::status::run(json).map(|()| 0),
        Command::Check { file } => Ok(Declared::read(file).map(|_| 0)?),
        Command::Completions { shell } => manuals::print_completions(shell).map(|()| 0),
        Command::Internal(command) => internal(command),
    }
}

fn internal(command: Internal) -> Result<u8> {
    match command {
        Internal::RunDeclared { name } => return units::run_declared(&name),
        Internal::Serve(view) => session::serve_port(&view)?,
        Internal::SwapOn { disk: Some(disk), size: Some(size) } => {
            swap::start_on_blank(&disk, size.0)?
        }
        Internal::SwapOn { .. } => units::swap_on()?,
        Internal::Reconcile => units::reconcile()?,
        Internal::Monitor => monitor::run()?,
        Internal::Manuals { share_dir } => manuals::write_all(&share_dir)?,
    }
    Ok(0)
}
