//! `0sim console`: prints a target's kernel console from its start, and follows it.

use std::io::{self, ErrorKind};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use zerosim_model::result::CONSOLE_LOG;
use zerosim_sys::files;

use crate::registry::Runs;

const INTERVAL: Duration = Duration::from_millis(200);

pub fn run(name: Option<&str>) -> Result<()> {
    let ended = Runs::read().ended.into_iter().find(|entry| Some(&*entry.name) == name);
    let entry = ended.map_or_else(|| super::find(name).map(|listed| listed.entry), Ok)?;
    let result = entry.result_dir();
    let mut console = files::open_folder(&result)
        .and_then(|folder| files::open_untrusted(&folder, CONSOLE_LOG, OFlags::RDONLY))
        .with_context(|| format!("cannot read {:?}", result.join(CONSOLE_LOG)))?;
    loop {
        // Check this before copying, so that the last lines are not missed.
        let is_live = files::is_locked(&console);
        match io::copy(&mut console, &mut io::stdout())
            .and_then(|_| io::Write::flush(&mut io::stdout()))
        {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
            Ok(()) if is_live => thread::sleep(INTERVAL),
            _ => return Ok(()),
        }
    }
}
