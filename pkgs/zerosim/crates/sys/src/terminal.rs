//! Queries the user's terminal, and puts it in raw mode.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use rustix::termios::{self, OptionalActions, Termios};
use zerosim_shared::agent::TerminalSize;

/// Whether we are a background job of the terminal on `stream`. Such a job is stopped if it reads
/// the terminal or changes its mode.
pub fn in_background(stream: impl AsFd) -> bool {
    termios::tcgetpgrp(stream).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// The terminal's size, if the user is at one.
pub fn size() -> Option<TerminalSize> {
    let size = termios::tcgetwinsize(io::stdout()).ok()?;
    let interactive = io::stdin().is_terminal() && !in_background(io::stdin());
    interactive.then_some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// Keeps the terminal in raw mode until it is dropped, so that every key goes to the target, even
/// Ctrl-C.
#[derive(Clone)]
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = termios::tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// If standard output and standard error are one file, as after `2>&1`, returns its type.
pub fn shared_output() -> Option<rustix::fs::FileType> {
    let (out, error) =
        (rustix::fs::fstat(io::stdout()).ok()?, rustix::fs::fstat(io::stderr()).ok()?);
    let is_shared = (out.st_dev, out.st_ino) == (error.st_dev, error.st_ino);
    is_shared.then(|| rustix::fs::FileType::from_raw_mode(out.st_mode))
}
