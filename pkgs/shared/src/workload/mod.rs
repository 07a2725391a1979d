//! `NAME[:KEY=VALUE,...]`. The command parses it too, so that a mistake is found before a boot.

mod settings;

use std::str::FromStr;
use std::time::Duration;

use crate::chain::MAX_CHAINS;
use crate::settings::{Settings, SettingsError};
use crate::size::Size;
use crate::suggest;

pub const NAMES: [&str; 17] = [
    "boot",
    "cg",
    "churn",
    "hog",
    "locality",
    "lock",
    "matmul",
    "memcached",
    "memlat",
    "mix",
    "rdtsc",
    "redis",
    "stall",
    "stream",
    "thp",
    "touch",
    "verify",
];

const MAX_SAMPLES: u32 = 100_000_000;
const MAX_THREADS: u32 = 1024;

/// A workload with its settings. Without a `size`, it sizes itself from the target's memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    Boot,
    Cg { size: Option<Size> },
    Churn { size: Option<Size>, compaction: bool },
    Hog { size: Option<Size>, write: Write, pin: bool, loop_for: Duration, hold: Duration },
    Locality { size: Option<Size>, threads: u32, samples: u32 },
    Lock { size: Option<Size>, threads: u32, inside: u32, outside: u32, turns: u32 },
    Matmul { size: Option<Size> },
    Memcached { size: Option<Size>, full: Full },
    Memlat { size: Option<Size>, chains: u32, samples: u32 },
    Mix { size: Option<Size>, snapshot: Snapshot, rounds: u32 },
    Rdtsc { samples: u32, across: Across },
    Redis { size: Option<Size>, snapshot: Snapshot },
    Stall,
    Stream { size: Option<Size> },
    Thp { size: Option<Size>, passes: u32 },
    Touch { size: Option<Size>, write: Write },
    Verify { size: Option<Size>, seed: u64, data: Data },
}

/// What runs between two reads of the TSC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Across {
    Nothing,
    Cpuid,
}

/// What is written to each page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Zeros,
    Counter,
}

/// What is written to be verified.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    Mixed,
    Random,
}

/// What to do when memcached says that it is out of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Full {
    Fail,
    Stop,
}

/// How long redis goes between snapshots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Snapshot {
    /// In proportion to the size.
    Auto,
    Off,
    After(Duration),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WorkloadError {
    #[error("no workload is called {name:?}{hint}")]
    UnknownName { name: String, hint: String },
    #[error(transparent)]
    Settings(#[from] SettingsError),
}

impl Workload {
    /// How much memory it was told to fill.
    pub fn size(&self) -> Option<Size> {
        match *self {
            Self::Cg { size }
            | Self::Churn { size, .. }
            | Self::Hog { size, .. }
            | Self::Locality { size, .. }
            | Self::Lock { size, .. }
            | Self::Matmul { size }
            | Self::Memcached { size, .. }
            | Self::Memlat { size, .. }
            | Self::Mix { size, .. }
            | Self::Redis { size, .. }
            | Self::Stream { size }
            | Self::Thp { size, .. }
            | Self::Touch { size, .. }
            | Self::Verify { size, .. } => size,
            Self::Boot | Self::Rdtsc { .. } | Self::Stall => None,
        }
    }

    /// What it needs on the command line of the target's kernel.
    pub fn kernel_params(&self) -> &'static str {
        match self {
            // These messages are at the debug level, so they stay off the console.
            Self::Boot => "initcall_debug log_buf_len=2M",
            _ => "",
        }
    }
}

impl FromStr for Workload {
    type Err = WorkloadError;

    fn from_str(text: &str) -> Result<Self, WorkloadError> {
        const WRITES: [(&str, Write); 2] = [("zeros", Write::Zeros), ("counter", Write::Counter)];

        let text = text.to_ascii_lowercase();
        let (name, settings) = text.split_once(':').unwrap_or((&text, ""));
        let mut settings = Settings::parse(settings)?;
        let workload = match name.trim() {
            "boot" => Self::Boot,
            "cg" => Self::Cg { size: settings.size()? },
            "churn" => {
                Self::Churn { size: settings.size()?, compaction: settings.switch("compaction")? }
            }
            "hog" => Self::Hog {
                size: settings.size()?,
                write: settings.choice("write", WRITES)?,
                pin: settings.switch("pin")?,
                loop_for: settings.duration("loop")?,
                hold: settings.duration("hold")?,
            },
            "locality" => Self::Locality {
                size: settings.size()?,
                threads: settings.count("threads", MAX_THREADS)?.unwrap_or(1),
                samples: settings.count("samples", MAX_SAMPLES)?.unwrap_or(100_000),
            },
            "lock" => Self::Lock {
                size: settings.size()?,
                threads: settings.count("threads", MAX_THREADS)?.unwrap_or(2),
                inside: settings.count("inside", MAX_SAMPLES)?.unwrap_or(1000),
                outside: settings.count("outside", MAX_SAMPLES)?.unwrap_or(1000),
                turns: settings.count("turns", MAX_SAMPLES)?.unwrap_or(1000),
            },
            "matmul" => Self::Matmul { size: settings.size()? },
            "memcached" => Self::Memcached {
                size: settings.size()?,
                full: settings.choice("full", [("fail", Full::Fail), ("stop", Full::Stop)])?,
            },
            "memlat" => Self::Memlat {
                size: settings.size()?,
                chains: settings.count("chains", MAX_CHAINS)?.unwrap_or(1),
                samples: settings.count("samples", MAX_SAMPLES)?.unwrap_or(100),
            },
            "mix" => Self::Mix {
                size: settings.size()?,
                snapshot: settings.snapshot()?,
                rounds: settings.count("rounds", MAX_SAMPLES)?.unwrap_or(1),
            },
            "rdtsc" => Self::Rdtsc {
                samples: settings.count("samples", MAX_SAMPLES)?.unwrap_or(100_000),
                across: settings
                    .choice("across", [("nothing", Across::Nothing), ("cpuid", Across::Cpuid)])?,
            },
            "redis" => Self::Redis { size: settings.size()?, snapshot: settings.snapshot()? },
            "stall" => Self::Stall,
            "stream" => Self::Stream { size: settings.size()? },
            "thp" => Self::Thp {
                size: settings.size()?,
                passes: settings.count("passes", MAX_SAMPLES)?.unwrap_or(10),
            },
            "touch" => {
                Self::Touch { size: settings.size()?, write: settings.choice("write", WRITES)? }
            }
            "verify" => Self::Verify {
                size: settings.size()?,
                seed: settings.take("seed", str::parse)?.unwrap_or(1),
                data: settings
                    .choice("data", [("mixed", Data::Mixed), ("random", Data::Random)])?,
            },
            name => {
                let hint = suggest::or_list(name, "there are", &NAMES);
                return Err(WorkloadError::UnknownName { name: name.into(), hint });
            }
        };
        settings.finish()?;
        Ok(workload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::GIB;

    #[test]
    fn case_and_spaces_do_not_matter() {
        let expected = Workload::Touch { size: Some(Size(GIB)), write: Write::Counter };
        assert_eq!(" Touch: Size = 1 GiB, write=COUNTER,".parse(), Ok(expected));
        assert_eq!("memcached".parse(), Ok(Workload::Memcached { size: None, full: Full::Fail }));
    }

    #[test]
    fn every_name_runs_with_no_settings_and_only_boot_needs_the_kernel() {
        for name in NAMES {
            let workload: Workload = name.parse().unwrap();
            assert_eq!(workload.size(), None);
            assert_eq!(workload.kernel_params().is_empty(), name != "boot");
        }
    }

    #[test]
    fn durations_have_units_or_are_words() {
        let hog = Workload::Hog {
            size: None,
            write: Write::Zeros,
            pin: true,
            loop_for: Duration::from_secs(90),
            hold: Duration::MAX,
        };
        assert_eq!("hog:pin=on,loop=1m 30s,hold=forever".parse(), Ok(hog));
        let redis = |snapshot| Ok(Workload::Redis { size: None, snapshot });
        assert_eq!("redis:snapshot=off".parse(), redis(Snapshot::Off));
        assert_eq!("redis:snapshot=5ms".parse(), redis(Snapshot::After(Duration::from_millis(5))));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("tuoch", "no workload is called \"tuoch\"; did you mean touch?"),
            ("linpack", "there are boot, cg, churn,"),
            ("touch:1G", "expected KEY=VALUE, not \"1g\""),
            ("touch:sise=1G", "no setting \"sise\"; did you mean size?"),
            ("touch:colour=red", "it has size and write"),
            ("boot:size=1G", "it has none"),
            ("touch:size=1G,size=2G", "size is given twice"),
            ("touch:size=4", "size=4: a size needs a unit"),
            ("touch:size=4K", "at least 2M"),
            ("rdtsc:samples=0", "from 1 to"),
            ("rdtsc:across=io", "expected nothing or cpuid"),
            ("locality:threads=1025", "from 1 to 1024"),
            ("churn:compaction=yes", "expected off or on"),
            ("hog:hold=5", "expected forever, or a duration"),
            ("redis:snapshot=-1s", "expected auto, off, or a duration"),
        ] {
            let error = text.parse::<Workload>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
