//! What the `0sim` command and the guest have in common.

pub mod agent;
pub mod chain;
pub mod channel;
pub mod duration;
pub mod files;
pub mod mappings;
pub mod metric;
pub mod monitor;
pub mod numa;
pub mod procfs;
pub mod scheduling;
pub mod settings;
pub mod size;
pub mod suggest;
pub mod sync;
pub mod tsc;
pub mod workload;
