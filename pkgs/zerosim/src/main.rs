//! `0sim`: run a Linux machine with terabytes of RAM on a small box.
//!
//! This crate is the command line, and the commands that make many runs. The crates in `crates/` do
//! the rest. docs/developing.md says which does what.

mod appliance;
mod cli;
mod commands;
mod exit;
mod logging;
mod manuals;
mod queue;
mod reference;
mod sweep;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use zerosim_analysis::{compare, export, report};
use zerosim_platform::{guard, session, swap};
use zerosim_runner::declared::Declared;
use zerosim_runner::result_dir::recover;
use zerosim_runner::{operate, run};
use zerosim_sys::shutdown::Shutdown;

use crate::appliance::{monitor, reboot, units};
use crate::cli::{Cli, Command, Internal};
use crate::commands::{calibrate, doctor, platform, selftest, status};

fn main() -> ExitCode {
    let Cli { command, verbose } = Cli::read();
    let ended = logging::start(verbose).map_err(Into::into).and_then(|()| dispatch(command));
    ExitCode::from(ended.unwrap_or_else(|error| exit::report(&error)))
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        // With `--fail-if`, report a refusal as a failure of the simulator. To `git bisect run`, a
        // refusal's status would mean a bad commit.
        Command::Run(spec) if !spec.fail_if.is_empty() => {
            run::run(*spec).map_err(|error| match exit::is_refusal(&error) {
                true => anyhow!("{error:#}"),
                false => error,
            })
        }
        Command::Run(spec) => run::run(*spec),
        Command::Sweep(args) => commands::sweep::run(&args),
        Command::Scale(args) => commands::scale::run(&args),
        Command::Queue(args) => queue::run(&args).map(|()| 0),
        Command::Compare(args) => compare::run(&args).map(|()| 0),
        Command::Report(args) => report::run(&args).map(|()| 0),
        Command::Export(args) => export::run(&args).map(|()| 0),
        Command::Doctor(args) => doctor::run(&args),
        Command::Selftest { platform, out } => selftest::run(&platform, out.as_deref()),
        Command::Calibrate { platform, if_needed } => {
            calibrate::run(&platform, if_needed).map(|()| 0)
        }
        Command::Status(args) => status::run(&args).map(|()| 0),
        Command::Console { name } => operate::console::run(name.as_deref()).map(|()| 0),
        Command::Exec(args) => operate::exec::run(args),
        Command::Stop { names } => operate::stop(&names).map(|()| 0),
        Command::Checkpoint { name, dir } => operate::checkpoint(&name, &dir, false).map(|()| 0),
        Command::Resume { name } => operate::resume(name.as_deref()).map(|()| 0),
        Command::Gdb { name, vmlinux, args } => operate::gdb::run(name.as_deref(), vmlinux, &args),
        Command::Sysrq { name, key } => operate::sysrq::run(&name, key).map(|()| 0),
        Command::Stacks { name } => operate::stacks::run(name.as_deref()).map(|()| 0),
        Command::Platform(command) => platform::run(command).map(|()| 0),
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
            return sweep::drive(&dir, Some(task), &Shutdown::on_signals()?);
        }
        Internal::StopDeclared { name } => reboot::save(&name)?,
        Internal::Queue => queue::worker::serve()?,
        Internal::Serve => session::ports::serve()?,
        Internal::Session => session::ports::session()?,
        Internal::Guard => guard::run()?,
        Internal::Recover { result } => recover::when_ended(&result)?,
        Internal::RecoverDeclared => units::recover_declared(),
        Internal::SwapOn { disk: Some(disk), size: Some(size) } => {
            swap::start_on_blank(&disk, size.0)?
        }
        Internal::SwapOn { .. } => units::swap_on()?,
        Internal::Reconcile => units::reconcile()?,
        Internal::Monitor => monitor::run()?,
        Internal::Manuals { share_dir } => manuals::write_all(&share_dir)?,
        Internal::Reference => reference::print()?,
        Internal::TargetKeys => reference::print_target_keys()?,
    }
    Ok(0)
}
