//! `0sim console`: prints a target's kernel console from its start, and follows it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use zerosim_model::result::CONSOLE_LOG;
use zerosim_sys::files;

use crate::registry::{Entry, Runs};

const INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn open(entry: &Entry) -> Result<File> {
    let result = entry.result_dir();
    files::open_folder(&result)
        .and_then(|folder| files::open_untrusted(&folder, CONSOLE_LOG, OFlags::RDONLY))
        .with_context(|| format!("cannot read {:?}", result.join(CONSOLE_LOG)))
}

pub fn run(name: Option<&str>) -> Result<()> {
    let ended = Runs::read().ended.into_iter().find(|entry| Some(&*entry.name) == name);
    let entry = ended.map_or_else(|| super::find(name).map(|listed| listed.entry), Ok)?;
    let mut console = open(&entry)?;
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
