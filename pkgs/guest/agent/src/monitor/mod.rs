//! Samples files of `/proc` for the result, from the command's start to its end.
//!
//! A monitor is a bystander: one that fails says so once, and the run goes on without it.

mod table;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use zerosim_shared::agent::{FromAgent, FromJob, Job, MAIN_JOB};
use zerosim_shared::channel::Sender;
use zerosim_shared::monitor::{Monitor, Source};

use self::table::Table;
use crate::usage::uptime;

/// The longest that samples are held back to share one write. A write costs the target far more
/// than a sample.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);

/// The threads of the running monitors. Each ends when its sender is dropped.
pub struct Monitors(Vec<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Monitors {
    /// Starts the monitors, and returns once each has its first sample.
    pub fn start(monitors: &[Monitor], job: &Job, platform: &Sender<FromAgent>) -> Self {
        let line_end = if job.terminal.is_some() { "\r\n" } else { "\n" };
        let start = |&Monitor { source, interval }: &Monitor| {
            let log = Log::create(source, platform.clone());
            let platform = platform.clone();
            let complain = move |error: anyhow::Error| {
                let line =
                    format!("0sim: the {} monitor stops: {error:#}{line_end}", source.name());
                let _ = platform.send(&FromAgent::Job(MAIN_JOB, FromJob::Stderr(line.into())));
            };
            let log = log.map_err(&complain).ok()?;
            let (running, ended) = mpsc::channel();
            Some((
                running,
                thread::spawn(move || log.keep(interval, &ended).unwrap_or_else(complain)),
            ))
        };
        Self(monitors.iter().filter_map(start).collect())
    }

    /// Stops the monitors, and returns once each has written its last sample.
    pub fn finish(self) {
        for (running, thread) in self.0 {
            drop(running);
            let _ = thread.join();
        }
    }
}

struct Log {
    source: Source,
    header: String,
    platform: Sender<FromAgent>,
    /// The rows that have not been sent yet. Only whole rows are sent, so that a target which dies
    /// leaves no half of one.
    unwritten: String,
    started: Duration,
}

impl Log {
    fn create(source: Source, platform: Sender<FromAgent>) -> Result<Self> {
        let (started, table) = (uptime(), Table::read(source)?);
        let unwritten = format!("time_ns,{}\n{}", table.header, table.rows_at(started));
        let mut log = Self { source, header: table.header, platform, unwritten, started };
        log.write()?;
        Ok(log)
    }

    fn keep(mut self, interval: Duration, ended: &mpsc::Receiver<()>) -> Result<()> {
        let mut written_at = self.started;
        loop {
            let wait = until_next(uptime() - self.started, interval);
            let is_last = ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
            let (now, table) = (uptime(), Table::read(self.source)?);
            ensure!(table.header == self.header, "its fields have changed");
            self.unwritten += &table.rows_at(now);
            if is_last {
                return self.write();
            }
            if now - written_at + interval >= WRITE_INTERVAL {
                written_at = now;
                self.write()?;
            }
        }
    }

    fn write(&mut self) -> Result<()> {
        let rows = FromAgent::Samples(self.source, std::mem::take(&mut self.unwritten));
        self.platform.send(&rows).context("cannot send its samples")
    }
}

/// Returns the time until the next multiple of `interval`. Samples that a busy target has missed
/// are not made up for.
fn until_next(elapsed: Duration, interval: Duration) -> Duration {
    interval - Duration::from_nanos((elapsed.as_nanos() % interval.as_nanos()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sample_does_not_shift_the_next() {
        let ms = Duration::from_millis;
        assert_eq!([0, 3, 10, 47].map(|at| until_next(ms(at), ms(10))), [10, 7, 10, 3].map(ms));
    }
}
