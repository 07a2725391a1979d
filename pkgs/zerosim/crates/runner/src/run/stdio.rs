//! Carries the user's standard streams to and from the target's command.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc;

use zerosim_shared::agent::ToJob;
use zerosim_shared::channel::CHUNK;
use zerosim_sys::terminal::in_background;

use super::progress::Progress;
use super::verdict::Stop;

/// Sends a chunk of our input for each request, and an empty one at its end.
pub fn feed_stdin(
    requests: &mpsc::Receiver<()>,
    send: impl Fn(ToJob) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    for () in requests {
        let closed = in_background(io::stdin());
        let length = if closed { 0 } else { io::stdin().read(&mut buffer).unwrap_or(0) };
        send(ToJob::Stdin(buffer[..length].to_vec()))?;
    }
    Ok(())
}

/// One of the command's output streams, which is copied both to the result directory and to our own
/// stream.
pub struct Output {
    kept: File,
    shown: File,
    /// The progress line, if this output shares a terminal with it.
    progress: Option<Progress>,
}

impl Output {
    pub fn new(kept: File, shown: impl AsFd, progress: &Progress) -> io::Result<Self> {
        let shown = File::from(shown.as_fd().try_clone_to_owned()?);
        Ok(Self { kept, progress: shown.is_terminal().then(|| progress.clone()), shown })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.kept.write_all(bytes).map_err(Stop::cannot_save)?;
        let written = match &self.progress {
            Some(progress) => progress.make_way_for(bytes, || self.shown.write_all(bytes)),
            None => self.shown.write_all(bytes),
        };
        written.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => Stop::OutputClosed,
            _ => Stop::Error(format!("cannot pass on the command's output: {error}")),
        })
    }
}
