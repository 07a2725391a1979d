//! Has redis take snapshots, and discards them. redis forks and its child walks all the data, as
//! for a snapshot on disk.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use zerosim_shared::size::TIB;
use zerosim_shared::workload::Snapshot;

use super::Client;
use crate::clock;
use crate::report::Samples;

/// The default pause between snapshots, for each TiB of data. It scales with the data so that runs
/// of any size get about as many snapshots.
const PAUSE_PER_TIB: Duration = Duration::from_secs(300);

/// Returns the time from the end of one snapshot to the start of the next, or `None` if snapshots
/// are off.
pub fn pause(snapshot: Snapshot, bytes: usize) -> Option<Duration> {
    match snapshot {
        Snapshot::Auto => Some(PAUSE_PER_TIB.mul_f64(bytes as f64 / TIB as f64)),
        Snapshot::Off => None,
        Snapshot::After(pause) => Some(pause),
    }
}

pub struct Snapshots {
    socket: PathBuf,
    pause: Duration,
    samples: Samples,
}

impl Snapshots {
    pub fn prepare(socket: PathBuf, pause: Duration) -> Result<Self> {
        let samples = Samples::create("snapshots", "snapshot_bytes,duration_ns")?;
        let snapshots = Self { socket, pause, samples };
        // After its first snapshot, redis copies each write to a backlog. Take that one now, so
        // that all inserts are alike.
        snapshots.take()?;
        Ok(snapshots)
    }

    /// Takes snapshots until the sender of `ended` is dropped, and returns their number. One that
    /// is under way is finished first.
    pub fn take_until(mut self, ended: &Receiver<()>) -> Result<u64> {
        let mut taken = 0;
        while ended.recv_timeout(self.pause) == Err(RecvTimeoutError::Timeout) {
            let (start, bytes, end) = (clock::now_ns(), self.take()?, clock::now_ns());
            self.samples.add(format_args!("{bytes},{}", end - start), end)?;
            taken += 1;
        }
        self.samples.flush()?;
        Ok(taken)
    }

    fn take(&self) -> Result<usize> {
        Client::new(UnixStream::connect(&self.socket)?).drain_snapshot()
    }
}
