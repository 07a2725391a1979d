//! Carries one of a job's output streams to the platform.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::fcntl_setpipe_size;
use zerosim_shared::agent::{FromAgent, FromJob, JobId};
use zerosim_shared::channel::{CHUNK, Sender};
use zerosim_shared::scheduling::{self, Waking};

/// After this much output, the rest is gathered into large chunks. Until then each write is passed
/// on at once, so that doing so is no part of whatever the command measures next.
const BULK_OUTPUT: usize = 256 << 10;
/// So many reads empty a pipe or a terminal of what a command has left there.
const LAST_READS: u32 = 32;

pub struct Output {
    pub id: JobId,
    pub stream: File,
    pub wrap: fn(Vec<u8>) -> FromJob,
    /// The read end of a pipe whose other end is closed when the command ends.
    pub lives: Arc<OwnedFd>,
    /// Holds a token for each chunk that is on its way. The main job has no such limit.
    pub window: Option<mpsc::SyncSender<()>>,
}

/// A stream that ends once its command has ended and what that wrote has been read, even if a child
/// of the command still holds the other end.
struct Own<'a> {
    output: &'a Output,
    reads_left: u32,
}

impl Read for Own<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Output { stream, lives, .. } = self.output;
        // Poll `lives` first, so that output from just before the command's end is seen.
        let mut fds = [PollFd::new(lives, PollFlags::IN), PollFd::new(stream, PollFlags::IN)];
        poll(&mut fds, None)?;
        if fds[1].revents().is_empty() || self.reads_left == 0 {
            return Ok(0);
        }
        self.reads_left -= u32::from(!fds[0].revents().is_empty());
        (&mut &*stream).read(buffer)
    }
}

impl Output {
    /// Sends what the command writes, and returns once it has ended.
    pub fn send_own(&self, platform: &Sender<FromAgent>) -> io::Result<()> {
        self.send(Own { output: self, reads_left: LAST_READS }, platform)
    }

    /// Sends what the command's children write after that, until the last has closed the stream.
    pub fn send_rest(&self, platform: &Sender<FromAgent>) -> io::Result<()> {
        self.send(&self.stream, platform)
    }

    fn send(&self, source: impl Read, platform: &Sender<FromAgent>) -> io::Result<()> {
        let total = Cell::new(0);
        platform.pump_while(source, |chunk| {
            let before = total.replace(total.get() + chunk.len());
            if (before..total.get()).contains(&BULK_OUTPUT) {
                let _ = fcntl_setpipe_size(&self.stream, CHUNK);
                scheduling::set(0, Waking::Waits);
            }
            let has_room = self.window.as_ref().is_none_or(|window| window.send(()).is_ok());
            has_room.then(|| FromAgent::Job(self.id, (self.wrap)(chunk)))
        })
    }
}
