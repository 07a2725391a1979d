//! Turns the error that ends a command into its exit status.

use std::io;

use anyhow::Error;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerosim_analysis::compare::CompareError;
use zerosim_analysis::scale::ScaleError;
use zerosim_model::limits::LimitError;
use zerosim_runner::embedded::BootError;
use zerosim_runner::engine::EngineError;
use zerosim_runner::lasting::LastingError;
use zerosim_runner::operate::OperateError;
use zerosim_runner::preflight::{PreflightError, SpecError};
use zerosim_runner::result_dir::OutError;
use zerosim_runner::run::RunError;
use zerosim_sys::appliance::NotAMember;
use zerosim_sys::files::{BadFile, BadOut};
use zerosim_sys::install::InstallError;
use zerosim_sys::{say, status};

use crate::appliance::units::StartError;
use crate::logging::BadFilter;
use crate::queue::QueueError;
use crate::sweep::slurm::NoSlurm;

/// Prints the error for the user, and returns the exit status.
pub fn report(error: &Error) -> u8 {
    if is_closed_pipe(error) {
        return status::PIPE_CLOSED;
    }
    say!("0sim: {error:#}");
    if is_refusal(error) { status::REFUSED } else { status::SIMULATOR }
}

/// Whether what was asked for cannot be done. Any other error is a failure of the simulator.
pub fn is_refusal(error: &Error) -> bool {
    let kinds = [
        Error::is::<BadFile>,
        Error::is::<BadFilter>,
        Error::is::<BadOut>,
        Error::is::<BootError>,
        Error::is::<CompareError>,
        Error::is::<EngineError>,
        Error::is::<InstallError>,
        Error::is::<LastingError>,
        Error::is::<LimitError>,
        Error::is::<NoSlurm>,
        Error::is::<NotAMember>,
        Error::is::<OperateError>,
        Error::is::<OutError>,
        Error::is::<PreflightError>,
        Error::is::<QueueError>,
        Error::is::<RunError>,
        Error::is::<ScaleError>,
        Error::is::<SpecError>,
        Error::is::<StartError>,
    ];
    kinds.iter().any(|is_kind| is_kind(error))
}

/// Whether the cause is that nobody reads our output any more, as after `| head`.
fn is_closed_pipe(error: &Error) -> bool {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut outputs =
        [PollFd::new(&stdout, PollFlags::empty()), PollFd::new(&stderr, PollFlags::empty())];
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
        && poll(&mut outputs, Some(&Timespec::default())).is_ok_and(|closed| closed > 0)
}
