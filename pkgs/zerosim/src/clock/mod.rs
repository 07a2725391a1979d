//! A target's virtual clock: running it, calibrating it, and judging what it showed.

pub mod account;
pub mod calibrate;
pub mod device;
pub mod leak;
mod probe;
mod steal;
pub mod store;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use zerosim_shared::agent::Stage;

use self::device::{Credit, Reads, Status, VirtualClock};
use self::steal::Ticks;
use crate::settings::{Idle, Target};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub status: Status,
    pub credit_cycles: u64,
    /// What an exit adds to the clock before any credit, unless it could not be measured.
    pub leak_cycles: Option<u64>,
    /// What the machine outside the platform has taken from all the vCPUs together.
    pub stolen_ns: u64,
}

pub struct TargetClock {
    clock: VirtualClock,
    idle: Idle,
    credit_cycles: u64,
    leak_cycles: Option<u64>,
    ticks_at_start: Ticks,
}

impl AsFd for TargetClock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.clock.as_fd()
    }
}

impl TargetClock {
    /// For the VM that `command` creates. It must outlive the spawn.
    pub fn bind_to(command: &mut Command, target: &Target) -> Result<Self> {
        let glance = leak::glance(target.credit_cycles).ok();
        let credit = glance.as_ref().map_or(Credit::default(), |glance| glance.credit);
        let is_ordered = target.cpus > 1 && !target.has_loose_clock;
        let reads = if is_ordered { Reads::Ordered } else { Reads::Free };
        let clock = VirtualClock::new(target.drift, reads, credit)?;
        clock.bind_to(command);
        Ok(Self {
            clock,
            idle: target.idle,
            credit_cycles: credit.cycles,
            leak_cycles: glance.map(|glance| glance.leak_cycles),
            ticks_at_start: Ticks::read(),
        })
    }

    /// A boot is always paced, since it ends with a wait for the command.
    pub fn enter(&self, stage: Stage) -> io::Result<()> {
        self.clock.set_idle(match (self.idle, stage) {
            (Idle::Auto | Idle::Skip, Stage::Measuring) | (Idle::Skip, Stage::Running) => {
                Idle::Skip
            }
            _ => Idle::Paced,
        })
    }

    pub fn read(&self) -> io::Result<Reading> {
        let Self { credit_cycles, leak_cycles, .. } = *self;
        let stolen_ns = Ticks::read().stolen_from_guests_ns(self.ticks_at_start);
        Ok(Reading { status: self.clock.status()?, credit_cycles, leak_cycles, stolen_ns })
    }
}
