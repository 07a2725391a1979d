//! What a platform says of a target's virtual clock, and of what an exit adds to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const MIN_DRIFT: Duration = Duration::from_micros(10);
pub const DEFAULT_DRIFT: Duration = Duration::from_millis(1);
pub const MAX_DRIFT: Duration = Duration::from_secs(1);
pub const MAX_CREDIT_CYCLES: u64 = 100_000;
const KVM_VTIME_STATUS_ATTACHED: u32 = 1;

/// `struct kvm_vtime_status` of `linux/kvm_vtime.h`.
#[repr(C)]
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub flags: u32,
    pub nr_vcpus: u32,
    pub target_ns: u64,
    pub run_ns: u64,
    pub idle_ns: u64,
    pub hidden_ns: u64,
    pub peak_skew_ns: u64,
    pub exits: u64,
    pub credited_ns: u64,
    pub spin_ns: u64,
    pub skipped_ns: u64,
    pub held_ns: u64,
    pub windows: u64,
    pub pauses: u64,
    pub deferred_irqs: u64,
    pub late_irqs: u64,
    pub hold_timeouts: u32,
    pub detaches: u32,
    pub shortest_run_cycles: u64,
    pub locks: u64,
    pub ordered_reads: u64,
}

impl Status {
    pub fn attached(&self) -> bool {
        self.flags & KVM_VTIME_STATUS_ATTACHED != 0
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub status: Status,
    pub credit_cycles: u64,
    /// The cycles that an exit adds to the clock before any credit, or `None` if they could not be
    /// measured.
    pub leak_cycles: Option<u64>,
    /// The time that the machine outside the platform has taken from all the vCPUs together.
    pub stolen_ns: u64,
}

/// What an exit adds to the clock, in TSC cycles.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub least: u64,
    pub typical: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub fingerprint: String,
    pub tsc_khz: u32,
    /// The name and the leak of each kind of exit.
    pub leaks: Vec<(String, Leak)>,
    pub credit_cycles: u64,
}
