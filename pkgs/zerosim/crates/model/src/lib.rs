//! What a run is: as it is asked for, as it is carried out, and as its result is stored.
//!
//! A `spec` is what the user asks for. Once it has been checked against the `limits`, it becomes
//! `settings`. A run and its platform then talk over the `protocol`, and the run leaves a `result`.

pub mod budget;
pub mod checkpoint;
pub mod clock;
pub mod digests;
pub mod limits;
pub mod profile;
pub mod protocol;
pub mod result;
pub mod settings;
pub mod slow;
pub mod spec;
pub mod swap;
pub mod sweep;
pub mod text;
pub mod threshold;
pub mod units;
