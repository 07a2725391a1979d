//! `0sim sysrq`: presses a magic SysRq key on a target's console, and prints the kernel's answer.

use std::io::{self, Seek, SeekFrom, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zerosim_sys::files;

use crate::request::Request;

const INTERVAL: Duration = Duration::from_millis(100);
/// How long the kernel gets to begin its answer.
const PATIENCE: Duration = Duration::from_secs(20);
/// The answer is taken to be over after this much silence.
const SILENCE: Duration = Duration::from_secs(2);
/// The console of a kernel that has locked up may never be silent.
const LONGEST: Duration = Duration::from_secs(120);

pub fn key(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        [key] if key.is_ascii_alphanumeric() => Ok(*key),
        _ => Err("expected one letter or digit, such as t, l, m or w; h lists them all"),
    }
}

pub fn run(name: &str, key: u8) -> Result<()> {
    let target = super::find(Some(name))?;
    let mut console = super::console::open(&target.entry)?;
    console.seek(SeekFrom::End(0))?;
    super::ask(&target, &Request::Sysrq(key))?;

    let (start, mut heard) = (Instant::now(), None::<Instant>);
    let mut is_live = true;
    while is_live
        && start.elapsed() < LONGEST
        && heard.map_or(start.elapsed() < PATIENCE, |at| at.elapsed() < SILENCE)
    {
        thread::sleep(INTERVAL);
        // Check this before copying, so that the last lines are not missed.
        is_live = files::is_locked(&console);
        if io::copy(&mut console, &mut io::stdout())? > 0 {
            heard = Some(Instant::now());
        }
    }
    ensure!(
        heard.is_some(),
        "{name} does not answer. Its kernel needs CONFIG_MAGIC_SYSRQ_SERIAL, and has to take \
         interrupts; 0sim stacks needs neither"
    );
    Ok(io::stdout().flush()?)
}
