//! The options for memory and disks that are slow in target time. docs/slow.md describes both.

pub mod counter;
pub mod disk;
pub mod memory;

use std::fmt;
use std::time::Duration;

use zerosim_shared::duration;
use zerosim_shared::size::{MIB, Size, TIB};

/// Writes settings as `KEY=VALUE,...`, and leaves out those that have no value.
fn write_settings(f: &mut fmt::Formatter, settings: &[(&str, Option<String>)]) -> fmt::Result {
    let given =
        settings.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?)));
    f.write_str(&given.collect::<Vec<_>>().join(","))
}

fn show_time(time: Duration) -> String {
    duration::show(time).to_string()
}

fn show_bytes(bytes: u64) -> String {
    Size(bytes).exactly()
}

/// Parses a bandwidth, such as `100M/s`, into bytes per second.
fn bandwidth(text: &str) -> Result<u64, &'static str> {
    let size = text.trim_end_matches("/s").parse().ok().map(|Size(bytes)| bytes);
    size.filter(|bytes| (MIB..=TIB).contains(bytes))
        .ok_or("expected a size for each second, from 1M to 1T")
}
