//! `--slow-disk`: a scratch disk with a latency and a bandwidth in target time.
//!
//! QEMU sends each request to us over NBD. We do it at once, while the target's clock waits, and
//! keep the answer until that clock says it is due.

mod nbd;

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use zerosim_model::slow::disk::SlowDisk;

use super::device;
use crate::clock::TargetClock;

/// Works out when each request is due. Transfers take turns on one channel and latencies overlap,
/// so answers keep their order.
struct Schedule {
    disk: SlowDisk,
    channel_free_ns: u64,
}

impl Schedule {
    fn due_ns(&mut self, now_ns: u64, bytes: u32) -> u64 {
        let transfer = |rate| (u64::from(bytes) * 1_000_000_000).div_ceil(rate);
        self.channel_free_ns =
            self.channel_free_ns.max(now_ns) + self.disk.bytes_per_s.map_or(0, transfer);
        self.channel_free_ns + self.disk.latency.as_nanos() as u64
    }
}

/// Serves `file` as a slow disk, and returns QEMU's end of the socket. If the server fails, the
/// socket closes and the target gets I/O errors.
pub fn serve(disk: SlowDisk, file: File, clock: Arc<TargetClock>) -> io::Result<UnixStream> {
    let (mut requests, qemu) = UnixStream::pair()?;
    nbd::greet(&mut requests, file.metadata()?.len())?;
    let (mut replies, sleeper) = (requests.try_clone()?, clock.clone());
    // QEMU has at most 16 requests under way.
    let (answers, queue) = mpsc::sync_channel::<(u64, nbd::Reply)>(64);

    thread::spawn(move || -> io::Result<()> {
        let mut schedule = Schedule { disk, channel_free_ns: 0 };
        while let Some(request) = nbd::Request::read(&mut requests)? {
            let due_ns = schedule.due_ns(clock.read()?.status.target_ns, request.bytes_moved());
            answers.send((due_ns, request.carry_out(&file))).map_err(io::Error::other)?;
        }
        Ok(())
    });
    thread::spawn(move || {
        let answered = queue.iter().try_for_each(|(due_ns, reply)| {
            device::sleep_until(&sleeper, due_ns).and_then(|()| reply.send(&mut replies))
        });
        replies.shutdown(std::net::Shutdown::Both).and(answered)
    });
    Ok(qemu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_overlap_and_transfers_do_not() {
        let disk = " Latency = 100 US, bandwidth=1M/s".parse().unwrap();
        let mut schedule = Schedule { disk, channel_free_ns: 0 };
        let due = [(5, 0), (5, 0), (10, 1 << 19), (10, 1 << 19), (2_000_000_000, 0)]
            .map(|(now_ns, bytes)| schedule.due_ns(now_ns, bytes) - 100_000);
        assert_eq!(due, [5, 5, 500_000_010, 1_000_000_010, 2_000_000_000]);
    }
}
