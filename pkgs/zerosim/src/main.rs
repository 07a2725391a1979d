//! `0sim`: run a Linux machine with terabytes of RAM on a small box.
//!
//! A run goes from `cli` through `preflight` to `run`, which faces the user and writes the result.
//! The target itself is started and watched by a `session` on the platform. The two talk over
//! `protocol`, whether the platform is this machine, a VM that `run` has booted, or a `lasting` one.
//! There the `guard` watches each `budget`. The commands in `operate` find a run by its `listing`.
//! A `sweep` makes many runs, perhaps from the `queue`, and `analysis` reads their results.

/// Prints a line on stderr. Unlike `eprintln!`, it goes on if nobody reads that.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}

mod analysis;
mod appliance;
mod budget;
mod cli;
mod clock;
mod cores;
mod cpus;
mod digests;
mod doctor;
mod embedded;
mod files;
mod guard;
mod halt;
mod install;
mod kernel;
mod lasting;
mod limits;
mod listing;
mod machine;
mod manuals;
mod metrics;
mod operate;
mod plan;
mod preflight;
mod protocol;
mod qemu;
mod queue;
mod result;
mod run;
mod selftest;
mod session;
mod settings;
mod slow;
mod swap;
mod sweep;
mod sync;
mod toml_file;
mod tool;
mod trial;
mod visit;
mod wire;

use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Parser;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::appliance::declared::Declared;
use crate::appliance::{monitor, units};
use crate::cli::{Cli, Command, Internal};
use crate::halt::Halt;
use crate::limits::Refusal;
use crate::result::{settle, status};

fn main() -> ExitCode {
    ExitCode::from(dispatch(Cli::parse().command).unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return status::PIPE_CLOSED;
        }
        say!("0sim: {error:#}");
        if error.is::<Refusal>() { status::REFUSED } else { status::SIMULATOR }
    }))
}

/// Whether the cause is that nobody reads our output any more, as after `| head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut outputs =
        [PollFd::new(&stdout, PollFlags::empty()), PollFd::new(&stderr, PollFlags::empty())];
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
        && poll(&mut outputs, Some(&Timespec::default())).is_ok_and(|closed| closed > 0)
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        // To `git bisect run`, a refusal's status would mean a bad commit.
        Command::Run(args) if !args.fail_if.is_empty() => {
            run::run(&args).map_err(|error| match error.is::<Refusal>() {
                true => anyhow!("{error:#}"),
                false => error,
            })
        }
        Command::Run(args) => run::run(&args),
        Command::Sweep(args) => sweep::run(&args),
        Command::Queue(args) => queue::run(&args).map(|()| 0),
        Command::Compare(args) => analysis::compare::run(&args).map(|()| 0),
        Command::Report(args) => analysis::report::run(&args).map(|()| 0),
        Command::Export(args) => analysis::export::run(&args).map(|()| 0),
        Command::Doctor(args) => doctor::run(&args),
        Command::Selftest { platform, out } => selftest::run(&platform, out.as_deref()),
        Command::Calibrate { platform, if_needed } => {
            clock::calibrate::run(&platform, if_needed).map(|()| 0)
        }
        Command::Status(args) => operate::status::run(&args).map(|()| 0),
        Command::Console { name } => operate::console::run(name.as_deref()).map(|()| 0),
        Command::Exec(args) => operate::exec::run(args),
        Command::Stop { names } => operate::stop(&names).map(|()| 0),
        Command::Resume { name } => operate::resume(name.as_deref()).map(|()| 0),
        Command::Gdb { name, vmlinux, args } => operate::gdb::run(name.as_deref(), vmlinux, &args),
        Command::Platform(command) => lasting::commands::run(command).map(|()| 0),
        Command::Check { file } => Ok(Declared::read(file).map(|_| 0)?),
        Command::Completions { shell } => manuals::print_completions(shell).map(|()| 0),
        Command::Internal(command) => internal(command),
    }
}

fn internal(command: Internal) -> Result<u8> {
    match command {
        Internal::RunDeclared { name } => return units::run_declared(&name),
        Internal::Queued { id } => return queue::worker::run_job(id),
        Internal::SweepTask { dir, task } => {
            return sweep::drive(&dir, Some(task), &Halt::on_signals()?);
        }
        Internal::Queue => queue::worker::serve()?,
        Internal::Serve => session::ports::serve()?,
        Internal::Session => session::ports::session()?,
        Internal::Guard => guard::run()?,
        Internal::Settle { result } => settle::when_ended(&result)?,
        Internal::SettleDeclared => units::settle_declared(),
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
