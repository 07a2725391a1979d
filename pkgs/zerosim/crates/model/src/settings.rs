//! What a run is to be, once the preflight has checked it and filled in the defaults.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use zerosim_sys::cores::Cores;
use zerosim_sys::cpus::Cpus;

use crate::slow::disk::SlowDisk;
use crate::slow::memory::SlowMemory;

/// Enough for 63T, and the most that four levels of page tables let Linux use.
pub const WIDE_ADDRESS_BITS: u32 = 46;
/// The folder in a result directory that the target has as `$ZEROSIM_OUT`.
pub const OUTBOX: &str = "from-target";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// Hide the platform's work from the target
    #[default]
    Virtual,
    /// Hide nothing, as a control
    Host,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Idle {
    /// Skip it in a workload's measured phase, and pace it otherwise
    #[default]
    Auto,
    /// It passes at the wall clock's rate
    Paced,
    /// Jump to the next timer, for as long as the command runs
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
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

/// A target's kernel. Every path is a real one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub image: OsString,
    pub release: String,
    /// In the order to load them.
    pub modules: Vec<OsString>,
    /// Its `lib/modules/RELEASE`.
    pub modules_dir: Option<OsString>,
    /// An ELF file with its symbols.
    pub vmlinux: Option<OsString>,
}

/// Paths here are those of the user's machine, with no symbolic link left in them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    pub memory: u64,
    pub cpus: u32,
    pub nodes: u32,
    pub pin: Option<Cpus>,
    /// Set if they are to be more than the platform's.
    pub address_bits: Option<u32>,
    /// With shadow paging, how many bytes of page tables KVM may keep for it.
    pub shadow_tables: Option<u64>,
    pub kernel: Kernel,
    /// Whether its console gets only warnings until it has booted, and the rest of the log then.
    pub boots_quietly: bool,
    pub agent: OsString,
    pub append: String,
    pub scratch_disk: Option<u64>,
    pub slow_disk: Option<SlowDisk>,
    pub slow_memory: Option<SlowMemory>,
    /// Writable folders, each before those inside it.
    pub shares: Vec<OsString>,
    /// If it has a network, that is 10.0.N.0/24.
    pub subnet: Option<u8>,
    pub cpu_features: Vec<String>,
    pub clock: Clock,
    /// How far one vCPU's clock may get ahead of another's.
    pub drift: Duration,
    /// Whether a vCPU may read an earlier time than another already has.
    pub has_loose_clock: bool,
    /// As `RunSpec::orders_reads` says.
    pub orders_reads: bool,
    pub idle: Idle,
    /// What to leave out at each exit, once the platform is known.
    pub credit_cycles: u64,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Platform {
    /// Set if it is a lasting platform.
    pub name: Option<String>,
    pub engine: Engine,
    pub memory: u64,
    pub cpus: u32,
    /// Its CPU's.
    pub address_bits: u32,
    pub is_amd: bool,
    pub shadow_paging: bool,
    pub tsc_khz: u64,
    /// Set if it is an embedded platform.
    pub swap: Option<Swap>,
    /// The folder that holds such a platform's disk.
    pub backing: Option<OsString>,
    /// The user's part of such a platform's kernel command line.
    #[serde(default)]
    pub append: String,
    /// None if it is emulated, and they make no difference.
    #[serde(default)]
    pub cores: Option<Cores>,
}

impl Platform {
    /// Shadow page tables hold the platform's addresses alone, so a target's can be wider.
    pub fn target_address_bits(&self) -> u32 {
        self.address_bits.max(if self.shadow_paging { WIDE_ADDRESS_BITS } else { 0 })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Swap {
    pub disk: u64,
    /// The thin volume's size. Pages in zswap take slots here, but none of the disk.
    pub volume: u64,
}

/// Where a platform sees the user's files.
#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    machine: OsString,
    /// A folder of the user's machine, and where the platform can write to it.
    writable: (OsString, OsString),
    result: OsString,
    backing: Option<OsString>,
}

impl View {
    /// As an embedded platform's mount units have them.
    const CACHED: &str = "/run/zerosim/machine";
    const WRITABLE: &str = "/run/zerosim/writable";

    pub fn new(platform: &Platform, target: &Target, result: &Path) -> Self {
        let (machine, shared, seen_at) = match platform {
            Platform { swap: None, .. } => ("/", Path::new("/"), "/"),
            // The user's files change between runs, so it must not cache them.
            Platform { name: Some(_), .. } => (Self::WRITABLE, Path::new("/"), Self::WRITABLE),
            _ if target.shares.is_empty() => (Self::CACHED, result, Self::WRITABLE),
            _ => (Self::CACHED, Path::new("/"), Self::WRITABLE),
        };
        Self {
            machine: machine.into(),
            writable: (shared.into(), seen_at.into()),
            result: result.into(),
            backing: platform.backing.clone(),
        }
    }

    /// The folder that an embedded platform has to be given for writing.
    pub fn shared(&self) -> &Path {
        self.writable.0.as_ref()
    }

    pub fn readable(&self, path: impl AsRef<Path>) -> PathBuf {
        rebase(path.as_ref(), "/".as_ref(), self.machine.as_ref())
    }

    pub fn writable(&self, path: impl AsRef<Path>) -> PathBuf {
        rebase(path.as_ref(), self.shared(), self.writable.1.as_ref())
    }

    pub fn result(&self) -> PathBuf {
        self.writable(&self.result)
    }

    /// The part of it that the target can write to.
    pub fn outbox(&self) -> PathBuf {
        self.result().join(OUTBOX)
    }

    pub fn backing(&self) -> Option<PathBuf> {
        self.backing.as_ref().map(|folder| self.readable(folder))
    }
}

fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.components().chain(path.strip_prefix(from).unwrap_or(path).components()).collect()
}
