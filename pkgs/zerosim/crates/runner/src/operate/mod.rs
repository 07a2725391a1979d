//! The commands that address a target which is running.

pub mod console;
pub mod exec;
pub mod gdb;
pub mod stacks;
pub mod sysrq;

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Result, bail};
use zerosim_model::text::tame;
use zerosim_sys::wire;

use crate::registry::{Registered, Runs};
use crate::request::{Reply, Request, RunningKernel};

#[derive(Debug, thiserror::Error)]
pub enum OperateError {
    #[error("no target called {0:?} is running; see 0sim status")]
    NoSuchTarget(String),
    #[error("{0} targets are running, so name one; see 0sim status")]
    WhichTarget(usize),
    /// The run has refused the request, for this reason.
    #[error("{0}")]
    Declined(String),
    #[error("--tty needs a terminal on standard input and output")]
    NoTerminal,
    #[error("gdb is not on PATH; install it")]
    NoGdb,
    #[error("{0:#}")]
    Symbols(anyhow::Error),
}

/// Finds a running target by name. With no name, there must be exactly one.
fn find(name: Option<&str>) -> Result<Registered, OperateError> {
    let mut live = Runs::read().live;
    live.retain(|listed| name.is_none_or(|name| listed.entry.name == name));
    match (live.len(), name) {
        (1, _) => Ok(live.remove(0)),
        (_, Some(name)) => Err(OperateError::NoSuchTarget(name.into())),
        (count, None) => Err(OperateError::WhichTarget(count)),
    }
}

/// Sends a request to a run, and returns the reply and the connection. A refusal becomes an error.
fn ask(target: &Registered, request: &Request) -> Result<(Reply, UnixStream)> {
    let name = &target.entry.name;
    let answer = target.connect().and_then(|stream| Ok((wire::ask(&stream, request)?, stream)));
    match answer {
        Ok((Reply::Declined(reason), _)) => {
            Err(OperateError::Declined(reason.replace(char::is_control, "?")).into())
        }
        Ok(answer) => Ok(answer),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("{name} makes no sense: {error}")
        }
        Err(_) => Err(Ended(name.clone()).into()),
    }
}

/// Asks a run for its kernel. The answer comes once the target has booted, or has hung on the way.
fn running_kernel(target: &Registered, request: &Request) -> Result<RunningKernel> {
    match ask(target, request)?.0 {
        Reply::Kernel(kernel) => Ok(kernel),
        _ => bail!("the run does not tell its kernel"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the target {0} has ended; see 0sim status")]
struct Ended(String);

pub fn stop(names: &[String]) -> Result<()> {
    let targets: Result<Vec<_>, _> = names.iter().map(|name| find(Some(name))).collect();
    stop_all(&targets?)
}

pub fn stop_all(targets: &[Registered]) -> Result<()> {
    for target in targets {
        match ask(target, &Request::Stop) {
            Err(error) if !error.is::<Ended>() => return Err(error),
            _ => {}
        }
    }
    Ok(targets.iter().try_for_each(Registered::wait_for_end)?)
}

/// Saves a target. With `and_stop` it then ends, even if it could not be saved.
pub fn checkpoint(name: &str, path: &Path, and_stop: bool) -> Result<()> {
    let request = Request::Checkpoint { path: std::path::absolute(path)?.into(), and_stop };
    match ask(&find(Some(name))?, &request)?.0 {
        Reply::Failed(why) => bail!("{name} was not saved: {}", tame(&why)),
        _ => Ok(()),
    }
}

pub fn resume(name: Option<&str>) -> Result<()> {
    let target = find(name)?;
    match ask(&target, &Request::Resume)?.0 {
        Reply::StillPaused(gauge) => bail!("{} stays paused, as {gauge}", target.entry.name),
        _ => Ok(()),
    }
}
