//! Stops a target's QEMU once, for `0sim selftest` to see what the target makes of it.

use std::io;
use std::process::Child;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// After the command's first output, so that the target is done with sending it.
const DELAY: Duration = Duration::from_millis(200);

pub struct Stall {
    length: Option<Duration>,
    pub first_output: Arc<OnceLock<Instant>>,
}

impl Stall {
    pub fn new(length: Option<Duration>) -> Self {
        Self { length, first_output: Arc::default() }
    }

    /// `qemu` must not have been waited for, or its number may be another's by now.
    pub fn when_due(&mut self, qemu: &Child) -> io::Result<()> {
        let is_due = self.first_output.get().is_some_and(|time| time.elapsed() >= DELAY);
        if let Some(length) = self.length.take_if(|_| is_due) {
            kill_process(Pid::from_child(qemu), Signal::STOP)?;
            std::thread::sleep(length);
            kill_process(Pid::from_child(qemu), Signal::CONT)?;
        }
        Ok(())
    }
}
