//! `--slow-disk`: a scratch disk with a latency and a bandwidth in target time.
//!
//! Each request is carried out at once, while the target's clock waits. Its answer is then kept
//! until that clock says it is due.

use std::io;

use zerosim_model::slow::disk::SlowDisk;

use crate::clock::TargetClock;

/// Works out when each request is due. Transfers take turns on one channel and latencies overlap,
/// so answers keep their order.
pub struct Schedule {
    disk: SlowDisk,
    channel_free_ns: u64,
}

impl Schedule {
    pub fn new(disk: SlowDisk) -> Self {
        Self { disk, channel_free_ns: 0 }
    }

    /// Books a transfer that is asked for now, and returns the target time at which it is over.
    pub fn book(&mut self, clock: &TargetClock, bytes: u32) -> io::Result<u64> {
        Ok(self.due_ns(clock.read()?.status.target_ns, bytes))
    }

    fn due_ns(&mut self, now_ns: u64, bytes: u32) -> u64 {
        let transfer = |rate| (u64::from(bytes) * 1_000_000_000).div_ceil(rate);
        self.channel_free_ns =
            self.channel_free_ns.max(now_ns) + self.disk.bytes_per_s.map_or(0, transfer);
        self.channel_free_ns + self.disk.latency.as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_overlap_and_transfers_do_not() {
        let disk = " Latency = 100 US, bandwidth=1M/s".parse().unwrap();
        let mut schedule = Schedule::new(disk);
        let due = [(5, 0), (5, 0), (10, 1 << 19), (10, 1 << 19), (2_000_000_000, 0)]
            .map(|(now_ns, bytes)| schedule.due_ns(now_ns, bytes) - 100_000);
        assert_eq!(due, [5, 5, 500_000_010, 1_000_000_010, 2_000_000_000]);
    }
}
