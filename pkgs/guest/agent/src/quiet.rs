//! Tells whether anything else is at work in the target.

use std::time::{Duration, Instant};
use std::{fs, thread};

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// The idle time after which the boot counts as over. Linux's work at boot has no pause this long.
const BOOT_PAUSE: Duration = Duration::from_millis(100);
pub const BOOT_LIMIT: Duration = Duration::from_secs(10);

pub struct Watch {
    last_work: Instant,
}

impl Watch {
    pub fn start() -> Self {
        Self { last_work: Instant::now() }
    }

    /// Sleeps for a moment, and returns how long it is since any other task was seen to want a CPU.
    pub fn look(&mut self) -> Duration {
        thread::sleep(LOOK_EVERY);
        // The fourth field is RUNNABLE/ALL, and this thread is one of the runnable.
        if !fs::read_to_string("/proc/loadavg").is_ok_and(|load| load.contains(" 1/")) {
            self.last_work = Instant::now();
        }
        self.last_work.elapsed()
    }
}

/// Waits for the kernel to finish booting, and returns false if it takes too long. Linux starts
/// init while it is still testing its ciphers and probing devices, and a command would share its
/// CPU with that work.
pub fn await_end_of_boot() -> bool {
    let (start, mut watch) = (Instant::now(), Watch::start());
    while watch.look() < BOOT_PAUSE {
        if start.elapsed() > BOOT_LIMIT {
            return false;
        }
    }
    true
}
