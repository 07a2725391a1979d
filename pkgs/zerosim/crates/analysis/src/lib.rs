//! Turns results into answers: `0sim compare`, `0sim scale`, `0sim report` and `0sim export`.
//!
//! A target can write anything into its result, so all that is read here is bounded, and all that
//! is written is escaped.

pub mod compare;
mod comparison;
pub mod export;
mod facts;
mod formats;
mod functions;
mod growth;
mod labels;
pub mod report;
mod run;
mod runs;
mod samples;
pub mod scale;
mod stats;
pub mod traits;
