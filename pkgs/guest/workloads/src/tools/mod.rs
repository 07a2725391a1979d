//! The tools for a user's own command. They print nothing but errors, so the output of the
//! script that calls them stays its own.

mod limit;
mod measure;
mod sample;

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail};
use zerosim_shared::metric;

pub use self::limit::run as limit;
pub use self::measure::run as measure;
pub use self::sample::run as sample;
use crate::report;

pub fn texts(args: &[OsString]) -> Result<Vec<&str>> {
    args.iter().map(|arg| arg.to_str().with_context(|| format!("{arg:?} is not UTF-8"))).collect()
}

pub fn metric(args: &[OsString]) -> Result<()> {
    let [name, value] = texts(args)?[..] else { bail!("usage: 0sim-metric NAME VALUE") };
    let name = metric::name(name).map_err(|reason| anyhow!("{name:?}: {reason}"))?;
    metric::value(value).map_err(|reason| anyhow!("{name}: {reason}, not {value:?}"))?;
    // Keep the value as it was given, since a float would round a large count.
    report::keep_metric(&name, value.trim())
}
