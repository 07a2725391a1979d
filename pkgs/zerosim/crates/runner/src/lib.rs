//! Carries out one run, on the user's machine.
//!
//! The `preflight` turns a spec into settings, for which it chooses an `engine` and inspects the
//! `kernel`. `run` then reaches a platform, which is this machine, an `embedded` one or a `lasting`
//! one. It follows the target to its end, and fills the `result_dir`. Meanwhile the run is in the
//! `registry`, where the commands of `operate` find it and send it a `request`. Its `stacks` can
//! be read from outside, even when it has hung, and the `profiler` adds up samples of them.

pub mod activity;
pub mod calibrations;
pub mod checkpoint;
mod console;
pub mod declared;
pub mod digester;
pub mod embedded;
pub mod engine;
pub mod kernel;
pub mod lasting;
pub mod operate;
pub mod preflight;
mod profiler;
pub mod registry;
mod request;
pub mod result_dir;
pub mod run;
mod slow_memory;
pub mod stacks;
pub mod trial;
pub mod visit;
