//! What a run is to be, once the preflight has checked it and filled in the defaults.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::cpus::Cpus;
use crate::kernel::Kernel;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// Hide the platform's work from the target
    Virtual,
    /// Hide nothing, as a control
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Host,
    Kvm,
    Tcg,
    Exact,
}

impl Engine {
    pub fn is_emulated(self) -> bool {
        matches!(self, Self::Tcg | Self::Exact)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Paths here are those of the user's machine, with no symbolic link left in them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub memory: u64,
    pub cpus: u32,
    pub pin: Option<Cpus>,
    /// Set if they are to be more than the platform's.
    pub address_bits: Option<u32>,
    pub kernel: Kernel,
    pub agent: OsString,
    pub append: String,
    pub cpu_features: Vec<String>,
    pub clock: Clock,
    /// For a target that cannot ask kvmclock.
    pub tsc_khz: u64,
    /// zbit's window, in bytes.
    pub window: u64,
    /// No platform: the guest runs directly on the exact engine.
    pub ground_truth: bool,
    pub stall: Option<Duration>,
}

impl Target {
    /// Whether the user's last word on a CPU feature is to hide it.
    pub fn hides(&self, feature: &str) -> bool {
        let mut settings = self.cpu_features.iter().rev();
        settings.find_map(|setting| setting.strip_prefix(feature)?.strip_prefix('=')) == Some("off")
    }
}

#[derive(Clone, Debug)]
pub struct Platform {
    pub engine: Engine,
    pub memory: u64,
    pub cpus: u32,
    pub address_bits: u32,
    pub is_amd: bool,
    pub shadow_paging: bool,
    pub tsc_khz: u64,
    /// Set if it is an embedded platform.
    pub swap: Option<Swap>,
}

#[derive(Clone, Copy, Debug)]
pub struct Swap {
    pub disk: u64,
    /// The thin volume's size. Pages in zswap take slots here, but none of the disk.
    pub volume: u64,
}

/// Where a platform sees the user's files.
#[derive(Clone, Args)]
pub struct View {
    /// The root of the user's machine
    #[arg(long)]
    pub machine: PathBuf,
    /// The result directory
    #[arg(long)]
    pub result: PathBuf,
}

impl View {
    /// From the user's machine itself.
    pub fn direct(result: &Path) -> Self {
        Self { machine: "/".into(), result: result.into() }
    }

    /// From an embedded platform, whose mount units decide these paths.
    pub fn embedded() -> Self {
        Self { machine: "/run/zerosim/machine".into(), result: "/run/zerosim/result".into() }
    }

    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.machine.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }
}
