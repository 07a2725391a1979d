//! Holds the agent still while its target is saved.
//!
//! A checkpoint has the target but not what is on its way to or from the platform. So the agent
//! first brings its two ports to rest, between two messages. The message that ends the wait then
//! tells it whether it is the original or has been restored.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use zerosim_shared::agent::{FromAgent, ToAgent};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::scheduling::{self, Waking};

use crate::files::Files;

const RNDRESEEDCRNG: libc::Ioctl = libc::_IO(b'R' as u32, 7);

pub struct Freezer {
    files: Files,
    platform: Sender<FromAgent>,
    /// Opened beforehand, as no path may be looked up while the files' port is held.
    random: File,
}

impl Freezer {
    pub fn new(files: Files, platform: Sender<FromAgent>) -> io::Result<Self> {
        Ok(Self { files, platform, random: File::options().write(true).open("/dev/urandom")? })
    }

    /// Answers [`ToAgent::Freeze`], and waits. Returns whether this is now a restored target.
    pub fn hold(&self, token: u32, port: &mut impl Read) -> io::Result<bool> {
        let _files = self.files.hold();
        let mut platform = self.platform.hold();
        // A restored target is to get its own randomness before its programs go on.
        scheduling::set(0, Waking::First);
        let answer = platform.send(&FromAgent::Frozen(token)).and_then(|()| channel::receive(port));
        let is_restored = answer.and_then(|answer| match answer {
            ToAgent::Restored { seed } => self.reseed(&seed).map(|()| true),
            _ => Ok(false),
        });
        scheduling::set(0, Waking::Preempts);
        is_restored
    }

    fn reseed(&self, seed: &[u8]) -> io::Result<()> {
        (&self.random).write_all(seed)?;
        // SAFETY: the call takes no pointer. A kernel that has no randomness yet refuses it, and
        // then has none to share either.
        unsafe { libc::ioctl(self.random.as_raw_fd(), RNDRESEEDCRNG, 0) };
        Ok(())
    }
}
