//! Passes on the kernel's log. The console has only what its level lets through, and `quiet` keeps
//! even a WARN off it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use zerosim_shared::agent::FromAgent;
use zerosim_shared::channel::{CHUNK, Sender};
use zerosim_shared::sync::lock;

/// The pause before each batch is read. The reader runs in the target, so it must not be kept busy
/// by a kernel that logs all the time.
const REST: Duration = Duration::from_secs(1);
/// The size of the read buffer. Linux refuses one that is too small for the next record.
const MAX_RECORD: usize = 8192;
/// The most records in a batch, since a kernel can log faster than we read. It is more than the
/// usual log buffer holds.
const MAX_BATCH: usize = 1 << 16;

#[derive(Clone)]
pub struct KernelLog {
    /// The open `/dev/kmsg`. The lock is held for a whole batch, so that batches keep their order.
    records: Arc<Mutex<File>>,
    platform: Sender<FromAgent>,
}

impl KernelLog {
    /// Sends the log so far, and then follows it.
    pub fn follow(platform: Sender<FromAgent>) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
        let log = Self { records: Arc::new(Mutex::new(file.try_clone()?)), platform };
        log.catch_up()?;
        let follower = log.clone();
        thread::spawn(move || -> io::Result<()> {
            loop {
                let mut fds = [PollFd::new(&file, PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
                thread::sleep(REST);
                follower.catch_up()?;
            }
        });
        Ok(log)
    }

    pub fn catch_up(&self) -> io::Result<()> {
        let mut records = lock(&self.records);
        let (mut buffer, mut lines) = ([0; MAX_RECORD], String::new());
        for _ in 0..MAX_BATCH {
            match records.read(&mut buffer) {
                Ok(length) => lines.extend(as_on_console(&buffer[..length])),
                // Some records were overwritten before they could be read. Go on with the next.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(_) => break,
            }
            if lines.len() >= CHUNK {
                self.platform.send(&FromAgent::KernelLog(std::mem::take(&mut lines)))?;
            }
        }
        if lines.is_empty() { Ok(()) } else { self.platform.send(&FromAgent::KernelLog(lines)) }
    }
}

/// Formats a record of `/dev/kmsg` as the console would show it. Linux describes the record in
/// `Documentation/ABI/testing/dev-kmsg`.
fn as_on_console(record: &[u8]) -> Option<String> {
    let (header, text) = std::str::from_utf8(record).ok()?.lines().next()?.split_once(';')?;
    let micros: u64 = header.split(',').nth(2)?.parse().ok()?;
    let (seconds, micros) = (micros / 1_000_000, micros % 1_000_000);
    let line = |line: &str| format!("[{seconds:5}.{micros:06}] {}\n", line.replace("\\x09", "\t"));
    Some(text.split("\\x0a").map(line).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_becomes_the_consoles_lines() {
        assert_eq!(
            as_on_console(b"4,17,1000002,-,caller=T1;a;b\\x0a\\x09c\n SUBSYSTEM=pci\n").unwrap(),
            "[    1.000002] a;b\n[    1.000002] \tc\n"
        );
    }
}
