//! The services that an appliance's systemd units run.

mod metrics;
pub mod monitor;
pub mod reboot;
mod sandbox;
pub mod units;
