//! Makes a target's memory or disk slow in target time. docs/slow.md describes both.

mod device;
pub mod disk;
mod latency;
pub mod meter;

use zerosim_model::settings::Target;

use self::device::Delays;
pub use self::device::{MAX_EVENTS, sleep_until};
use self::meter::Meter;
use crate::clock::TargetClock;

/// Tells a clock which delays to add, before its VM starts. Returns a meter if the target has slow
/// memory.
pub fn arrange(target: &Target, clock: &TargetClock) -> anyhow::Result<Option<Meter>> {
    let mut delays = Delays::default();
    let meter =
        target.slow_memory.as_ref().map(|slow| Meter::new(slow, &mut delays)).transpose()?;
    if target.slow_disk.is_some() {
        delays.flags |= device::SYNC_MMIO;
    }
    if delays.flags != 0 || delays.nr_events > 0 {
        delays.set(clock)?;
    }
    Ok(meter)
}
