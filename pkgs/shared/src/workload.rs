//! `NAME[:KEY=VALUE,...]`. The command parses it too, so that a mistake is found before a boot.

use std::fmt::Display;
use std::str::FromStr;

use crate::size::{MIB, Size};

const MAX_SAMPLES: u32 = 100_000_000;

/// A workload with its settings. Without a `size`, it sizes itself from the target's memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    Memcached { size: Option<Size> },
    Rdtsc { samples: u32, across: Across },
    Stall,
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

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WorkloadError {
    #[error("no workload is called {0:?}; there are memcached, rdtsc, stall, touch and verify")]
    UnknownName(String),
    #[error("expected KEY=VALUE, not {0:?}")]
    NotASetting(String),
    #[error("{0} is given twice")]
    Repeated(String),
    #[error("this workload has no setting {key:?}; it has {known}")]
    UnknownKey { key: String, known: String },
    #[error("{key}={value}: {reason}")]
    BadValue { key: &'static str, value: String, reason: String },
}

impl Workload {
    /// How much memory it was told to fill.
    pub fn size(&self) -> Option<Size> {
        match *self {
            Self::Memcached { size } | Self::Touch { size, .. } | Self::Verify { size, .. } => size,
            Self::Rdtsc { .. } | Self::Stall => None,
        }
    }
}

impl FromStr for Workload {
    type Err = WorkloadError;

    fn from_str(text: &str) -> Result<Self, WorkloadError> {
        let text = text.to_ascii_lowercase();
        let (name, settings) = text.split_once(':').unwrap_or((&text, ""));
        let mut settings = Settings::parse(settings)?;
        let workload = match name.trim() {
            "memcached" => Self::Memcached { size: settings.size()? },
            "rdtsc" => Self::Rdtsc {
                samples: settings.samples()?.unwrap_or(100_000),
                across: settings
                    .choice("across", [("nothing", Across::Nothing), ("cpuid", Across::Cpuid)])?,
            },
            "stall" => Self::Stall,
            "touch" => Self::Touch {
                size: settings.size()?,
                write: settings
                    .choice("write", [("zeros", Write::Zeros), ("counter", Write::Counter)])?,
            },
            "verify" => Self::Verify {
                size: settings.size()?,
                seed: settings.take("seed", str::parse)?.unwrap_or(1),
                data: settings
                    .choice("data", [("mixed", Data::Mixed), ("random", Data::Random)])?,
            },
            name => return Err(WorkloadError::UnknownName(name.into())),
        };
        settings.finish()?;
        Ok(workload)
    }
}

struct Settings<'a> {
    given: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    fn parse(text: &'a str) -> Result<Self, WorkloadError> {
        let mut given = Vec::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) =
                item.split_once('=').ok_or_else(|| WorkloadError::NotASetting(item.into()))?;
            let key = key.trim();
            if given.iter().any(|(earlier, _)| *earlier == key) {
                return Err(WorkloadError::Repeated(key.into()));
            }
            given.push((key, value.trim()));
        }
        Ok(Self { given, known: Vec::new() })
    }

    fn take<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, WorkloadError> {
        self.known.push(key);
        let Some(&(_, value)) = self.given.iter().find(|(given, _)| *given == key) else {
            return Ok(None);
        };
        parse(value).map(Some).map_err(|reason| WorkloadError::BadValue {
            key,
            value: value.into(),
            reason: reason.to_string(),
        })
    }

    fn size(&mut self) -> Result<Option<Size>, WorkloadError> {
        self.take("size", |text| match text.parse::<Size>() {
            Ok(size) if size.0 < 2 * MIB => Err("a workload fills at least 2M".into()),
            result => result.map_err(|error| error.to_string()),
        })
    }

    fn samples(&mut self) -> Result<Option<u32>, WorkloadError> {
        self.take("samples", |text| match text.parse() {
            Ok(samples @ 1..=MAX_SAMPLES) => Ok(samples),
            _ => Err(format!("expected a number from 1 to {MAX_SAMPLES}")),
        })
    }

    /// The first choice is the default.
    fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: [(&str, T); 2],
    ) -> Result<T, WorkloadError> {
        let chosen = self.take(key, |text| {
            let found = choices.iter().find(|(name, _)| *name == text);
            found.ok_or_else(|| format!("expected {} or {}", choices[0].0, choices[1].0))
        })?;
        Ok(chosen.unwrap_or(&choices[0]).1)
    }

    fn finish(self) -> Result<(), WorkloadError> {
        match self.given.iter().find(|(key, _)| !self.known.contains(key)) {
            Some(&(key, _)) => {
                let known = if self.known.is_empty() { &["none"] } else { &self.known[..] };
                Err(WorkloadError::UnknownKey { key: key.into(), known: known.join(" and ") })
            }
            None => Ok(()),
        }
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
        assert_eq!("memcached".parse(), Ok(Workload::Memcached { size: None }));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("tuoch", "no workload is called \"tuoch\""),
            ("touch:1G", "expected KEY=VALUE, not \"1g\""),
            ("touch:sise=1G", "no setting \"sise\"; it has size and write"),
            ("touch:size=1G,size=2G", "size is given twice"),
            ("touch:size=4", "size=4: a size needs a unit"),
            ("touch:size=4K", "at least 2M"),
            ("rdtsc:samples=0", "from 1 to"),
            ("rdtsc:across=io", "expected nothing or cpuid"),
        ] {
            let error = text.parse::<Workload>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
