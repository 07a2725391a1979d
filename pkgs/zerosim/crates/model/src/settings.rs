//! The settings of a run, after the preflight has checked its options and filled in the defaults.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use zerosim_sys::cores::Cores;
use zerosim_sys::cpus::Cpus;

use crate::checkpoint::Hardware;
use crate::slow::disk::SlowDisk;
use crate::slow::memory::SlowMemory;

/// The most physical address bits that Linux can use with four levels of page tables. They are
/// enough for a target of 63T.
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

/// The files of a target's kernel. No path has a symbolic link in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub image: OsString,
    pub release: String,
    /// The modules that the agent loads at boot, in order.
    pub modules: Vec<OsString>,
    /// The kernel's `lib/modules/RELEASE` folder.
    pub modules_dir: Option<OsString>,
    /// An ELF file with the kernel's symbols.
    pub vmlinux: Option<OsString>,
}

/// The settings of a target. Its paths are those of the user's machine, with symbolic links
/// resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    pub memory: u64,
    pub cpus: u32,
    pub nodes: u32,
    pub pin: Option<Cpus>,
    /// The target's physical address bits. They are set only if they are more than the platform's.
    pub address_bits: Option<u32>,
    /// With shadow paging, how many bytes of page tables KVM may keep for it.
    pub shadow_tables: Option<u64>,
    pub kernel: Kernel,
    /// Whether the console gets only warnings during the boot, and the rest of the log afterwards.
    pub boots_quietly: bool,
    pub append: String,
    pub scratch_disk: Option<u64>,
    pub slow_disk: Option<SlowDisk>,
    pub slow_memory: Option<SlowMemory>,
    /// The N of the target's network, 10.0.N.0/24, or `None` if it has no network.
    pub subnet: Option<u8>,
    pub cpu_features: Vec<String>,
    pub clock: Clock,
    /// The quantum: how far one vCPU's clock may get ahead of another's.
    pub drift: Duration,
    /// Whether a vCPU may read an earlier time than another already has.
    pub has_loose_clock: bool,
    /// Whether reads of the TSC are exits, so that they can be kept in order. See
    /// `RunSpec::orders_reads`.
    pub orders_reads: bool,
    pub idle: Idle,
    /// The mean time between two samples of a vCPU, if it is profiled.
    pub sampling: Option<Duration>,
    /// The cycles to take off the clock at each exit. They are filled in once the platform is
    /// known.
    pub credit_cycles: u64,
    /// The TSC's frequency, which is passed to a target that cannot get it from kvmclock.
    pub tsc_khz: u64,
    /// zbit's window, in bytes.
    pub window: u64,
    /// Whether the guest runs directly on the `exact` engine, with no platform under it.
    pub ground_truth: bool,
    pub stall: Option<Duration>,
    /// The hardware that it was saved on, if it comes from a checkpoint.
    pub restored: Option<Hardware>,
}

impl Target {
    /// Whether the user's last setting for a CPU feature hides it from the target.
    pub fn hides(&self, feature: &str) -> bool {
        let mut settings = self.cpu_features.iter().rev();
        settings.find_map(|setting| setting.strip_prefix(feature)?.strip_prefix('=')) == Some("off")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Platform {
    /// The name of a lasting platform, or `None` for any other.
    pub name: Option<String>,
    pub engine: Engine,
    pub memory: u64,
    pub cpus: u32,
    /// The physical address bits of the platform's CPU.
    pub address_bits: u32,
    pub is_amd: bool,
    pub shadow_paging: bool,
    pub tsc_khz: u64,
    /// The sizes of an embedded platform's swap, or `None` if this machine is the platform.
    pub swap: Option<Swap>,
    /// The folder that holds an embedded platform's disk.
    pub backing: Option<OsString>,
    /// The user's part of an embedded platform's kernel command line.
    #[serde(default)]
    pub append: String,
    /// The cores that the platform runs on. It is `None` for an emulated platform, where they make
    /// no difference.
    #[serde(default)]
    pub cores: Option<Cores>,
}

impl Platform {
    /// Returns the most physical address bits that a target can have. With shadow paging that can
    /// be more than the platform has, since shadow page tables hold only the platform's addresses.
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
