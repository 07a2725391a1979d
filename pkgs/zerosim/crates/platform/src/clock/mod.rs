//! A target's virtual clock: running it, and measuring what an exit adds to it.

pub mod device;
pub mod leak;
mod probe;
mod steal;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use zerosim_model::clock::Reading;
use zerosim_model::settings::{Idle, Target};
use zerosim_shared::agent::Stage;
use zerosim_shared::sync::lock;

use self::device::{Credit, Reads, VirtualClock};
use self::steal::Ticks;

pub struct TargetClock {
    clock: VirtualClock,
    idle: Idle,
    credit_cycles: u64,
    leak_cycles: Option<u64>,
    ticks_at_start: Ticks,
    /// How many calls of [`Self::hold`] are under way.
    holds: Mutex<u32>,
}

impl AsFd for TargetClock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.clock.as_fd()
    }
}

impl TargetClock {
    /// Creates a clock for the VM that `command` creates. The clock must outlive the spawn.
    pub fn bind_to(command: &mut Command, target: &Target) -> Result<Self> {
        let glance = leak::glance(target.credit_cycles).ok();
        let credit = glance.as_ref().map_or(Credit::default(), |glance| glance.credit);
        let reads = if target.orders_reads { Reads::Ordered } else { Reads::Free };
        let clock = VirtualClock::new(target.drift, reads, credit)?;
        target.sampling.map_or(Ok(()), |interval| clock.set_sampling(interval))?;
        clock.bind_to(command);
        Ok(Self {
            clock,
            idle: target.idle,
            credit_cycles: credit.cycles,
            leak_cycles: glance.map(|glance| glance.leak_cycles),
            ticks_at_start: Ticks::read(),
            holds: Mutex::new(0),
        })
    }

    pub fn device(&self) -> &VirtualClock {
        &self.clock
    }

    /// Sets the idle policy for the stage that the target has reached. A boot is always paced,
    /// since it ends with a wait for the command.
    pub fn enter(&self, stage: Stage) -> io::Result<()> {
        self.clock.set_idle(match (self.idle, stage) {
            (Idle::Auto | Idle::Skip, Stage::Measuring) | (Idle::Skip, Stage::Running) => {
                Idle::Skip
            }
            _ => Idle::Paced,
        })
    }

    /// Calls `wait`. Meanwhile no time passes in the target if it is idle.
    pub fn hold<T>(&self, wait: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let count = |change| {
            let mut holds = lock(&self.holds);
            *holds = holds.saturating_add_signed(change);
            self.clock.set_busy(*holds > 0)
        };
        count(1)?;
        let waited = wait();
        count(-1).and(waited)
    }

    pub fn read(&self) -> io::Result<Reading> {
        let Self { credit_cycles, leak_cycles, .. } = *self;
        let stolen_ns = Ticks::read().stolen_from_guests_ns(self.ticks_at_start);
        Ok(Reading { status: self.clock.status()?, credit_cycles, leak_cycles, stolen_ns })
    }
}
