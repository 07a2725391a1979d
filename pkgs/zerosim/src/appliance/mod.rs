//! The services that an appliance's systemd units run.

mod metrics;
pub mod monitor;
mod sandbox;
pub mod units;
