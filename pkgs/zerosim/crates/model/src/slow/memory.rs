//! `--slow-memory`: a target's memory, or one tier of it, with the latency and bandwidth of another
//! kind. The platform's kernel charges the delay from performance counters.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use zerosim_shared::duration::parse_within;
use zerosim_shared::settings::Settings;
use zerosim_shared::size::Size;
use zerosim_sys::cpus::Cpus;

use super::counter::{Counter, Role};
use super::{bandwidth, show_bytes, show_time, write_settings};

const MAX_LATENCY: Duration = Duration::from_millis(1);
const SHORTEST_EPOCH: Duration = Duration::from_micros(10);
const LONGEST_EPOCH: Duration = Duration::from_millis(100);
/// The default for `max-epoch`. It is a compromise: a timer can be late by as much as one epoch's
/// charge, but each forced end of an epoch costs an exit.
const DEFAULT_MAX_EPOCH: Duration = Duration::from_micros(100);

/// The value of `--slow-memory`, as the user gave it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemorySpec {
    /// The size of the slow tier, or `None` if all of the memory is slow.
    pub size: Option<u64>,
    pub read: Option<Duration>,
    /// The latency of a write. Only `pflush` waits for it.
    pub write: Option<Duration>,
    pub bytes_per_s: Option<u64>,
    /// The latency of the platform's own memory, or `None` to measure it.
    pub dram: Option<Duration>,
    pub min_epoch: Duration,
    pub max_epoch: Duration,
}

impl FromStr for MemorySpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let spec = Self::parse(text)?;
        ensure!(spec.is_slow(), "nothing is slow; give read, write or bandwidth");
        Ok(spec)
    }
}

impl fmt::Display for MemorySpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let settings = [
            ("size", self.size.map(show_bytes)),
            ("read", self.read.map(show_time)),
            ("write", self.write.map(show_time)),
            ("bandwidth", self.bytes_per_s.map(show_bytes)),
            ("dram", self.dram.map(show_time)),
            ("min-epoch", Some(show_time(self.min_epoch))),
            ("max-epoch", Some(show_time(self.max_epoch))),
        ];
        write_settings(f, &settings)
    }
}

impl MemorySpec {
    pub fn is_counted(&self) -> bool {
        self.read.is_some() || self.bytes_per_s.is_some()
    }

    pub fn is_slow(&self) -> bool {
        self.is_counted() || self.write.is_some()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.to_lowercase();
        let mut settings = Settings::parse(&text)?;
        let size = settings.take("size", str::parse)?.map(|Size(bytes)| bytes);
        let bytes_per_s = settings.take("bandwidth", bandwidth)?;
        let mut take =
            |key, least, most| settings.take(key, |text| parse_within(text, least..=most));
        let read = take("read", Duration::ZERO, MAX_LATENCY)?;
        let write = take("write", Duration::ZERO, MAX_LATENCY)?;
        let dram = take("dram", Duration::ZERO, MAX_LATENCY)?;
        let min_epoch = take("min-epoch", Duration::ZERO, LONGEST_EPOCH)?;
        let max_epoch = take("max-epoch", SHORTEST_EPOCH, LONGEST_EPOCH)?;
        settings.finish()?;

        let min_epoch = min_epoch.unwrap_or(SHORTEST_EPOCH);
        let max_epoch = max_epoch.unwrap_or(DEFAULT_MAX_EPOCH.max(min_epoch));
        ensure!(min_epoch <= max_epoch, "min-epoch is longer than max-epoch");
        Ok(Self { size, read, write, bytes_per_s, dram, min_epoch, max_epoch })
    }
}

/// How a platform is to provide the slow memory that a [`MemorySpec`] asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlowMemory {
    pub spec: MemorySpec,
    pub tier: Option<Tier>,
    pub counters: Vec<Counter>,
}

impl SlowMemory {
    /// Returns the environment variables that configure `libnvmemul` in the target.
    pub fn environment(&self) -> impl Iterator<Item = (&'static str, String)> {
        let node = self.tier.as_ref().map(|_| ("ZEROSIM_SLOW_NODE", "1".into()));
        let write = self.spec.write.map(|t| ("ZEROSIM_SLOW_WRITE_NS", t.as_nanos().to_string()));
        node.into_iter().chain(write)
    }
}

/// The slow part of a target that also has fast memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub bytes: u64,
    /// The platform's NUMA nodes that hold the fast memory and the slow memory.
    pub fast: u32,
    pub slow: u32,
    /// The CPUs of the fast node that QEMU may use.
    pub cpus: Cpus,
}

/// What the clock has charged. It goes into `result.json` under these names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Charged {
    pub dram_s: f64,
    pub charged_s: f64,
    pub epochs: u64,
    pub events: BTreeMap<Role, u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter() {
        let spec: MemorySpec =
            "Size=1 TiB, READ = 300ns,write=1µs,bandwidth=2GB/s".parse().unwrap();
        let [read, write] = [300, 1000].map(|ns| Some(Duration::from_nanos(ns)));
        assert_eq!((spec.size, spec.read, spec.write), (Some(1 << 40), read, write));
        assert_eq!((spec.bytes_per_s, spec.max_epoch), (Some(2 << 30), DEFAULT_MAX_EPOCH));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("", "nothing is slow"),
            ("size=1T", "nothing is slow"),
            ("read=300", "read=300: expected a time with a unit, from 0s to 1ms"),
            ("raed=300ns", "did you mean read?"),
            ("read=1us,max-epoch=1us", "from 10us to 100ms"),
            ("read=1us,min-epoch=2ms,max-epoch=1ms", "min-epoch is longer"),
        ] {
            let error = text.parse::<MemorySpec>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
