//! Passes the samples of `--profile` from the target's clock to the run.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use zerosim_model::profile::{Phase, Report};
use zerosim_model::protocol::Event;
use zerosim_shared::channel::Sender;
use zerosim_shared::sync::lock;

use crate::clock::TargetClock;
use crate::clock::device::SAMPLE_QUEUE;

/// The longest that a sample is held back, on the wall.
const DELAY: Duration = Duration::from_millis(250);

pub struct Feed {
    clock: Arc<TargetClock>,
    events: Sender<Event>,
    /// Its lock keeps the samples in order.
    buffer: Mutex<Vec<u8>>,
}

impl Feed {
    /// Its thread ends when it is dropped.
    pub fn start(clock: Arc<TargetClock>, events: Sender<Event>) -> Arc<Self> {
        let feed = Arc::new(Self { clock, events, buffer: vec![0; SAMPLE_QUEUE].into() });
        let weak = Arc::downgrade(&feed);
        thread::spawn(move || {
            while let Some(feed) = Weak::upgrade(&weak) {
                feed.clock.device().await_samples(DELAY)?;
                feed.flush()?;
            }
            io::Result::Ok(())
        });
        feed
    }

    pub fn flush(&self) -> io::Result<()> {
        let mut buffer = lock(&self.buffer);
        match self.clock.device().read_samples(&mut buffer)? {
            0 => Ok(()),
            length => self.send(Report::Samples(buffer[..length].into())),
        }
    }

    pub fn mark(&self, phase: Phase) -> io::Result<()> {
        self.send(Report::Mark(phase, self.clock.device().status()?.into()))
    }

    pub fn send(&self, report: Report) -> io::Result<()> {
        self.events.send(&Event::Profile(report))
    }
}
