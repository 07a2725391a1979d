//! Stops a target's QEMU once for a while, so that `0sim selftest` can see whether the target
//! notices.

use std::io;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// How long after the command's first output the stall begins, so that the target has finished
/// sending that output.
const DELAY: Duration = Duration::from_millis(200);

pub struct Stall {
    length: Option<Duration>,
    pub first_output: Option<Instant>,
}

impl Stall {
    pub fn new(length: Option<Duration>) -> Self {
        Self { length, first_output: None }
    }

    /// Stalls QEMU if the time has come. `qemu` must not have been waited for, or its process id
    /// may belong to another process by now.
    pub fn when_due(&mut self, qemu: &Child) -> io::Result<()> {
        let is_due = self.first_output.is_some_and(|time| time.elapsed() >= DELAY);
        if let Some(length) = self.length.take_if(|_| is_due) {
            kill_process(Pid::from_child(qemu), Signal::STOP)?;
            std::thread::sleep(length);
            kill_process(Pid::from_child(qemu), Signal::CONT)?;
        }
        Ok(())
    }
}
