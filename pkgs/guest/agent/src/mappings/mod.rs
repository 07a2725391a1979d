//! Tells the profiler, which samples the target from outside, what code its processes have mapped.

mod event;
mod ring;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use zerosim_shared::agent::FromAgent;
use zerosim_shared::channel::Sender;
use zerosim_shared::mappings::{Change, FileId, MAX_CHANGES};

use self::event::{Event, MappedFile};
use self::ring::Ring;

/// The profiler waits some five times as long before it names a sample.
const INTERVAL: Duration = Duration::from_millis(200);
const HEAD_BYTES: u64 = 1024;

/// Its thread ends when the sender is dropped.
pub struct Watcher(mpsc::Sender<()>, JoinHandle<io::Result<()>>);

impl Watcher {
    /// Returns once the processes that are running have been reported.
    pub fn start(platform: Sender<FromAgent>) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
        let is_offline = |error: &io::Error| error.raw_os_error() == Some(libc::ENODEV);
        let rings = (0..cpus).map(Ring::open).filter(|ring| !ring.as_ref().is_err_and(is_offline));
        let rings = rings.collect::<io::Result<_>>()?;
        let (early, files, devices) = (Vec::new(), HashMap::new(), device_events());
        let mut reporter = Reporter { platform, rings, early, files, devices };
        reporter.send(event::of_running_processes())?;
        let (running, ended) = mpsc::channel();
        let watch = move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                reporter.catch_up()?;
            }
            reporter.catch_up()
        };
        Ok(Self(running, thread::spawn(watch)))
    }

    /// Returns once everything so far has been reported.
    pub fn finish(self) {
        drop(self.0);
        let _ = self.1.join();
    }
}

struct Reporter {
    platform: Sender<FromAgent>,
    rings: Vec<Ring>,
    /// Events that came while the rings were being read. Earlier ones may still be in those.
    early: Vec<(u64, Event)>,
    files: HashMap<MappedFile, FileId>,
    devices: Vec<u8>,
}

impl Reporter {
    fn catch_up(&mut self) -> io::Result<()> {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let mut events = std::mem::take(&mut self.early);
        let mut has_lost = false;
        for records in self.rings.iter_mut().map(Ring::take) {
            events.extend(event::of_records(&records));
            has_lost |= records.len() > ring::ALMOST_FULL;
        }
        events.sort_by_key(|(time, _)| *time);
        let due = events.partition_point(|(time, _)| u128::from(*time) <= now.as_nanos());
        self.early = events.split_off(due);
        self.send(events.into_iter().map(|(_, event)| event))?;
        if has_lost {
            self.send(event::of_running_processes())?;
        }

        if std::mem::replace(&mut self.devices, device_events()) != self.devices {
            self.platform.send(&FromAgent::ModulesChanged)?;
        }
        Ok(())
    }

    fn send(&mut self, events: impl IntoIterator<Item = Event>) -> io::Result<()> {
        let mut changes = Vec::new();
        for Event { mut change, file } in events {
            if let (Change::Map { mapping, .. }, Some(file)) = (&mut change, file) {
                let id = self.files.len() as FileId;
                mapping.file = Some(*self.files.entry(file).or_insert_with_key(|file| {
                    let (path, head) = (file.path.clone(), head(file).unwrap_or_default());
                    changes.push(Change::File { id, path, head });
                    id
                }));
            }
            changes.push(change);
        }
        while !changes.is_empty() {
            let some = changes.drain(..changes.len().min(MAX_CHANGES)).collect();
            self.platform.send(&FromAgent::Mappings(some))?;
        }
        Ok(())
    }
}

fn head(file: &MappedFile) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    if fs::metadata(&file.path)?.is_file() {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&file.path)?;
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
    }
    Ok(head)
}

/// A count that goes up whenever a module is loaded or unloaded, and is cheaper than their list.
fn device_events() -> Vec<u8> {
    fs::read("/sys/kernel/uevent_seqnum").unwrap_or_default()
}
