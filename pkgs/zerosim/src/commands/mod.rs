//! The commands that are only a front for the other crates.

pub mod calibrate;
pub mod doctor;
pub mod platform;
pub mod scale;
pub mod selftest;
pub mod status;
pub mod sweep;
