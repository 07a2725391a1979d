//! `0sim`: run a Linux machine with terabytes of RAM on a small box.
//!
//! A run goes from `cli` through `preflight` to `run`, which faces the user and writes the result.
//! The target itself is started and watched by a `session` on the platform. The two talk over
//! `protocol`, whether the platform is this machine or a VM that `run` has booted.

mod cli;
mod doctor;
mod install;
mod kernel;
mod limits;
mod machine;
mod plan;
mod preflight;
mod protocol;
mod qemu;
mod result;
mod run;
mod session;
mod settings;
mod swap;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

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
        Command::Internal(Internal::Serve(view)) => session::serve_port(&view).map(|()| 0),
        Command::Internal(Internal::SwapOn { disk, size }) => swap::start(&disk, size).map(|()| 0),
    }
}
