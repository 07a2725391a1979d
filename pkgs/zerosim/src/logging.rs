//! Sets up the log on stderr. By default it has only what the services of a platform tell their
//! journal.

use std::io;

use tracing::Level;
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::fmt::{self, time};
use tracing_subscriber::prelude::*;

pub const VARIABLE: &str = "ZEROSIM_LOG";

#[derive(Debug, thiserror::Error)]
#[error("{VARIABLE}: {0}")]
pub struct BadFilter(ParseError);

pub fn start(is_verbose: bool) -> Result<(), BadFilter> {
    let asked = match std::env::var(VARIABLE).ok().filter(|filter| !filter.is_empty()) {
        Some(filter) => Some(filter.parse().map_err(BadFilter)?),
        None => is_verbose.then(|| Targets::new().with_default(Level::DEBUG)),
    };
    // A failure to log would itself be printed on stderr, with a panic if that is closed.
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let registry = tracing_subscriber::registry();
    match asked {
        Some(filter) => registry.with(filter).with(lines.with_timer(time::uptime())).init(),
        None => {
            let filter = Targets::new().with_default(Level::INFO);
            registry.with(filter).with(lines.without_time().with_target(false)).init();
        }
    }
    Ok(())
}
