//! Estimates how much of its memory the target has touched, as the peak of what was in use.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use zerosim_shared::agent::FromAgent;
use zerosim_shared::channel::Sender;
use zerosim_shared::procfs::Counters;

/// In target time. A sample runs in the target, so it is part of what the target measures.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Usage {
    total: u64,
    at_start: u64,
    peak: AtomicU64,
    platform: Sender<FromAgent>,
}

impl Usage {
    pub fn watch(memory_bytes: Option<u64>, platform: Sender<FromAgent>) -> io::Result<Arc<Self>> {
        let meminfo = Counters::meminfo()?;
        let managed = meminfo.get("MemTotal");
        // The kernel keeps about 2% to itself. Any more was cut off by `mem=`, and is untouched.
        let total = memory_bytes.unwrap_or(managed).min(managed + managed / 8);
        let at_start = total.saturating_sub(meminfo.get("MemFree"));
        let usage = Arc::new(Self { total, at_start, peak: AtomicU64::new(0), platform });
        let watcher = usage.clone();
        std::thread::spawn(move || {
            while watcher.sample().is_ok() {
                std::thread::sleep(INTERVAL);
            }
        });
        Ok(usage)
    }

    /// Adds what a command may have touched and freed between two samples.
    pub fn finish(&self) -> io::Result<()> {
        // SAFETY: `rusage` is plain data, valid when zeroed, and getrusage() writes only that.
        let children = unsafe {
            let mut children: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut children);
            children
        };
        self.report(self.total.min(self.at_start + ((children.ru_maxrss as u64) << 10)))
    }

    fn sample(&self) -> io::Result<()> {
        self.report(self.total.saturating_sub(Counters::meminfo()?.get("MemFree")))
    }

    fn report(&self, used: u64) -> io::Result<()> {
        if self.peak.fetch_max(used, Ordering::Relaxed) < used {
            self.platform.send(&FromAgent::Touched(used))?;
        }
        Ok(())
    }
}
