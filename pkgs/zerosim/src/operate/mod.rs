//! The commands that address a target which is running.

pub mod console;
pub mod exec;
pub mod gdb;
pub mod request;
pub mod status;

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail};

use self::request::{Reply, Request};
use crate::limits::Refusal;
use crate::listing::{Listed, Runs};
use crate::wire;

/// With no name, the only one.
fn find(name: Option<&str>) -> Result<Listed, Refusal> {
    let mut live = Runs::read().live;
    live.retain(|listed| name.is_none_or(|name| listed.entry.name == name));
    match (live.len(), name) {
        (1, _) => Ok(live.remove(0)),
        (_, Some(name)) => Err(Refusal::NoSuchTarget(name.into())),
        (count, None) => Err(Refusal::WhichTarget(count)),
    }
}

/// Gives any answer but a refusal.
fn ask(target: &Listed, request: &Request) -> Result<(Reply, UnixStream)> {
    let name = &target.entry.name;
    let answer = target.connect().and_then(|stream| Ok((wire::ask(&stream, request)?, stream)));
    match answer {
        Ok((Reply::Declined(reason), _)) => {
            Err(Refusal::Declined(reason.replace(char::is_control, "?")).into())
        }
        Ok(answer) => Ok(answer),
        Err(error) if error.kind() == ErrorKind::NotFound && target.entry.activity.is_none() => {
            bail!(
                "an older 0sim runs {name}, and takes no commands; signal process {}",
                target.entry.pid
            )
        }
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("{name} makes no sense: {error}")
        }
        Err(_) => Err(Ended(name.clone()).into()),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the target {0} has ended; see 0sim status")]
struct Ended(String);

pub fn stop(names: &[String]) -> Result<()> {
    let targets: Result<Vec<_>, _> = names.iter().map(|name| find(Some(name))).collect();
    stop_all(&targets?)
}

pub fn stop_all(targets: &[Listed]) -> Result<()> {
    for target in targets {
        match ask(target, &Request::Stop) {
            Err(error) if !error.is::<Ended>() => return Err(error),
            _ => {}
        }
    }
    Ok(targets.iter().try_for_each(Listed::wait_for_end)?)
}

pub fn resume(name: Option<&str>) -> Result<()> {
    let target = find(name)?;
    match ask(&target, &Request::Resume)?.0 {
        Reply::StillPaused(gauge) => bail!("{} stays paused, as {gauge}", target.entry.name),
        _ => Ok(()),
    }
}
