//! Sends the target's pulse, which says how much of its memory is in use and whether it is idle.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::time::{ClockId, clock_gettime};
use zerosim_shared::agent::FromAgent;
use zerosim_shared::channel::Sender;
use zerosim_shared::procfs::Counters;

/// The target time between pulses. Each runs in the target, so it is part of what the target
/// measures.
const INTERVAL: Duration = Duration::from_secs(1);
/// The longer interval for an idle target whose idle time is skipped. Pulses are then most of what
/// it costs to run.
const SKIPPING_INTERVAL: Duration = Duration::from_secs(10);

/// A target that uses less than this of one vCPU is idle.
const IDLE_SHARE: f64 = 0.25;

#[derive(Clone)]
pub struct Usage {
    total: u64,
    at_start: u64,
    platform: Sender<FromAgent>,
}

impl Usage {
    pub fn watch(
        memory_bytes: Option<u64>,
        skips_idle: bool,
        platform: Sender<FromAgent>,
    ) -> io::Result<Self> {
        let meminfo = Counters::meminfo()?;
        let managed = meminfo.get("MemTotal");
        // The kernel keeps about 2% to itself. Any more was cut off by `mem=`, and is untouched.
        let total = memory_bytes.unwrap_or(managed).min(managed + managed / 8);
        let at_start = total.saturating_sub(meminfo.get("MemFree"));
        let usage = Self { total, at_start, platform };
        let watcher = usage.clone();
        thread::spawn(move || watcher.beat(skips_idle));
        Ok(usage)
    }

    /// Sends a last pulse, based on the peak memory of our children. That covers what a command may
    /// have touched and freed between two samples.
    pub fn finish(&self) -> io::Result<()> {
        // SAFETY: `rusage` is plain data, valid when zeroed, and getrusage() writes only that.
        let children = unsafe {
            let mut children: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut children);
            children
        };
        let used_bytes = self.total.min(self.at_start + ((children.ru_maxrss as u64) << 10));
        self.platform.send(&FromAgent::Pulse { used_bytes, idle: false })
    }

    pub fn pulse(&self, idle: bool) -> io::Result<()> {
        // A target that is short of memory may fail to read this. It is not hung for that.
        let free = Counters::meminfo().map_or(self.total, |meminfo| meminfo.get("MemFree"));
        self.platform.send(&FromAgent::Pulse { used_bytes: self.total.saturating_sub(free), idle })
    }

    fn beat(&self, skips_idle: bool) -> io::Result<()> {
        let cpus = thread::available_parallelism()?.get() as f64;
        let (mut then, mut idle) = ((Instant::now(), idle_seconds()), false);
        loop {
            self.pulse(idle)?;
            thread::sleep(if idle && skips_idle { SKIPPING_INTERVAL } else { INTERVAL });
            let now = (Instant::now(), idle_seconds());
            idle = now.1 - then.1 > (now.0 - then.0).as_secs_f64() * (cpus - IDLE_SHARE);
            then = now;
        }
    }
}

/// The kernel's counters of its memory management, as they were before the command.
pub struct Vmstat(Counters);

impl Vmstat {
    pub fn now() -> Self {
        Self(Counters::vmstat().unwrap_or(String::new().into()))
    }

    pub fn change(&self) -> FromAgent {
        let now = Self::now();
        let pairs = self.0.iter().zip(now.0.iter());
        let changes =
            pairs.map(|((name, then), (_, now))| (name.into(), now.wrapping_sub(then) as i64));
        FromAgent::Vmstat(changes.collect())
    }
}

pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Returns the idle time since boot, summed over all vCPUs.
fn idle_seconds() -> f64 {
    let uptime = fs::read_to_string("/proc/uptime").unwrap_or_default();
    uptime.split_whitespace().nth(1).and_then(|text| text.parse().ok()).unwrap_or(0.0)
}
