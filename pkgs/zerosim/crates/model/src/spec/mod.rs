//! [`RunSpec`], the one description of a run.
//!
//! Its fields are the options of `0sim run`. The keys of a sweep file and of a declared target, the
//! `spec` in `result.json`, the man page, the completions and docs/commands.md are all made from
//! them. A field whose type is not a plain number, flag or string is stored by [`as_typed`].

pub mod keys;
mod platform;
mod policies;
mod stored;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgGroup, ArgMatches, CommandFactory, Parser};
use serde::Serialize;
use zerosim_shared::monitor::Monitor;
use zerosim_shared::size::Size;
use zerosim_shared::workload::Workload;
use zerosim_sys::cpus::Cpus;

pub use self::platform::{DEFAULT_PLATFORM, EngineChoice, PlatformSpec};
pub use self::policies::PolicySpec;
use self::stored::as_typed;
pub use self::values::{CpuFeature, Forward, name, timeout};
use self::values::{drift, sampling, variable, workload};
use crate::result::StoredSpec;
use crate::settings::{Clock, Idle};
use crate::slow::counter::Counter;
use crate::slow::disk::SlowDisk;
use crate::slow::memory::MemorySpec;
use crate::threshold::Threshold;

#[derive(Parser, Serialize)]
#[command(group(ArgGroup::new("disk").args(["scratch_disk", "from"]).multiple(true)))]
#[serde(rename_all = "kebab-case")]
pub struct RunSpec {
    /// The target's RAM, such as 512G or 1.5T
    #[arg(short, long, value_name = "SIZE", default_value = "16G")]
    #[serde(serialize_with = "as_typed")]
    pub memory: Size,
    /// The target's vCPUs
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub cpus: u32,
    /// Its NUMA nodes, which share its RAM and vCPUs evenly
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub nodes: u32,
    /// Give it a blank disk, /dev/vda, which is thrown away with it
    #[arg(long, value_name = "SIZE")]
    #[serde(serialize_with = "as_typed")]
    pub scratch_disk: Option<Size>,
    /// Give that disk a speed in target time, as in latency=100us,bandwidth=500M
    #[arg(long, value_name = "KEY=VALUE,...", requires = "disk")]
    #[serde(serialize_with = "as_typed")]
    pub slow_disk: Option<SlowDisk>,
    /// Slow its RAM, or a tier of it, as in size=1T,read=300ns,write=1us,bandwidth=10G
    #[arg(long, value_name = "KEY=VALUE,...", group = "slow")]
    #[serde(serialize_with = "as_typed")]
    pub slow_memory: Option<MemorySpec>,
    /// Slow its memory by the settings in Quartz's nvmemul.ini
    #[arg(long, value_name = "FILE", group = "slow")]
    #[serde(serialize_with = "as_typed")]
    pub quartz: Option<PathBuf>,
    /// Count this for slow memory, instead of the CPU's usual events, as in misses=r20d1
    #[arg(long, value_name = "ROLE=EVENT", value_delimiter = ',', requires = "slow")]
    #[serde(serialize_with = "as_typed")]
    pub slow_event: Vec<Counter>,
    /// Let it write to this folder of yours
    #[arg(long, value_name = "DIR")]
    #[serde(serialize_with = "as_typed")]
    pub share: Vec<PathBuf>,
    /// Let it make connections; this machine is 10.0.2.2 there
    #[arg(long)]
    pub network: bool,
    /// Let clients on this machine reach a TCP port of the target, through 127.0.0.1
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_delimiter = ',')]
    #[serde(serialize_with = "as_typed")]
    pub forward: Vec<Forward>,
    /// Run the command as you, and not as root
    #[arg(long)]
    pub user: bool,
    /// Keep its QEMU on these CPUs, such as 2,4-7 (host engine)
    #[arg(long, value_name = "LIST")]
    #[serde(serialize_with = "as_typed")]
    pub pin: Option<Cpus>,
    /// A bzImage, a built kernel tree, or a kernel package, packed or unpacked [default: a stock kernel]
    #[arg(long, value_name = "PATH")]
    #[serde(serialize_with = "as_typed")]
    pub kernel: Option<PathBuf>,
    /// More for the target kernel's command line
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub append: Vec<String>,
    /// CPU features to show or hide, such as +avx2,-x2apic
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, value_delimiter = ',')]
    #[serde(serialize_with = "as_typed")]
    pub cpu_features: Vec<CpuFeature>,
    /// Start from this checkpoint, whose machine it then has, instead of booting
    #[arg(long, value_name = "DIR", conflicts_with = "ground_truth")]
    #[serde(serialize_with = "as_typed")]
    pub from: Option<PathBuf>,
    /// If the command ends with 0, save the target as a checkpoint in this new folder
    #[arg(long, value_name = "DIR", conflicts_with = "ground_truth")]
    #[serde(serialize_with = "as_typed")]
    pub save: Option<PathBuf>,
    /// Run a workload, such as touch, memcached, redis or boot, instead of a command
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]", conflicts_with = "command")]
    #[arg(value_parser = workload)]
    #[serde(serialize_with = "as_typed")]
    pub workload: Option<(String, Workload)>,
    /// Sample buddyinfo, meminfo, psi or vmstat, every second of target time or as in psi:100ms
    #[arg(long, value_name = "NAME[:INTERVAL]", value_delimiter = ',')]
    #[serde(serialize_with = "as_typed")]
    pub monitor: Vec<Monitor>,
    /// Sample every vCPU from outside, and write a flame graph of where the target's time goes
    #[arg(long, conflicts_with = "ground_truth")]
    pub profile: bool,
    /// The mean target time between two samples of a vCPU, from 10us to 1s [default: 1ms]
    #[arg(long, value_name = "DURATION", value_parser = sampling, requires = "profile")]
    #[serde(serialize_with = "as_typed")]
    pub profile_interval: Option<Duration>,
    /// Set a variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<String>,
    /// The target's clock
    #[arg(long, value_enum, ignore_case = true, default_value = "virtual")]
    pub clock: Clock,
    /// How far one vCPU's clock may get ahead of another's, from 10us to 1s [default: 1ms]
    #[arg(long, value_name = "DURATION", value_parser = drift)]
    #[serde(serialize_with = "as_typed")]
    pub drift: Option<Duration>,
    /// Run several vCPUs faster, and let CLOCK_MONOTONIC step back and stand still between them
    #[arg(long)]
    pub loose_clock: bool,
    /// What becomes of the time in which every vCPU is idle
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub idle: Idle,
    /// Give up after this much wall time, boot included, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    #[serde(serialize_with = "as_typed")]
    pub timeout: Option<Duration>,
    /// Exit with 1 if a figure is so, as in 'boot_ns > 3s'; for git bisect run
    #[arg(long, value_name = "CONDITION")]
    #[serde(serialize_with = "as_typed")]
    pub fail_if: Vec<Threshold>,
    /// The result directory, new or empty [default: a new one in ./0sim-results]
    #[arg(long, value_name = "DIR")]
    #[serde(serialize_with = "as_typed")]
    pub out: Option<PathBuf>,
    /// A name for the run, by which other commands find it [default: run-PID]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Print the run's name and go on in the background; with no command, it idles until stopped
    #[arg(short, long, conflicts_with_all = ["tty", "ground_truth"])]
    pub detach: bool,
    /// Print the QEMU command lines, and run nothing
    #[arg(long)]
    #[serde(skip)]
    pub dry_run: bool,
    /// Give the command a terminal, as the default shell has; Ctrl-C then goes to the command
    #[arg(short, long)]
    pub tty: bool,
    /// Print no progress and no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// The command and its arguments [default: a shell]
    #[arg(trailing_var_arg = true)]
    #[serde(serialize_with = "as_typed")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    #[serde(flatten)]
    pub platform: PlatformSpec,
    /// Run on this lasting platform, and start it if need be [default: the one called default, with --detach]
    #[arg(long = "platform", value_name = "NAME", value_parser = name)]
    #[serde(rename = "platform")]
    pub lasting: Option<String>,
    /// How much of the target stays uncompressed; 0M turns zbit off [default: a fifth of the platform's RAM]
    #[arg(long, value_name = "SIZE")]
    #[serde(serialize_with = "as_typed")]
    pub window: Option<Size>,
    /// Boot the guest directly on the exact engine, with no platform, to compare a target with
    #[arg(long, conflicts_with_all = ["PlatformSpec", "lasting", "clock", "drift", "loose_clock", "idle", "window"])]
    pub ground_truth: bool,
    /// Stop the target's QEMU for this long, soon after the command's first output
    #[arg(long, hide = true, value_parser = timeout)]
    #[serde(serialize_with = "as_typed")]
    pub stall: Option<Duration>,
    /// Leave this many cycles out at each exit, in place of the stored calibration's
    #[arg(long, hide = true)]
    pub credit: Option<u64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub policies: PolicySpec,
    /// The names of the options that were given, and not left to their defaults.
    #[arg(skip)]
    #[serde(skip)]
    pub given: Vec<String>,
}

impl RunSpec {
    /// Fills in [`Self::given`], from the matches that this was made of.
    pub fn note_given(&mut self, matches: &ArgMatches) {
        let command = Self::command();
        let given = command.get_arguments().filter(|option| {
            matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        self.given = given.filter_map(|option| option.get_long()).map(Into::into).collect();
    }

    /// Whether the target's reads of the TSC are exits, so that they can be kept in order.
    pub fn orders_reads(&self) -> bool {
        self.clock == Clock::Virtual && self.cpus > 1 && !self.loose_clock
    }

    pub fn has_zbit(&self) -> bool {
        self.window != Some(Size(0))
    }

    /// Whether the run starts a shell because it was given no command or workload.
    pub fn runs_default_shell(&self) -> bool {
        self.command.is_empty() && self.workload.is_none() && !self.detach
    }

    /// Whether the target only waits to be given commands by `0sim exec`.
    pub fn idles(&self) -> bool {
        self.command.is_empty() && self.workload.is_none() && self.detach
    }

    /// Returns the options as `result.json` stores them. Two runs that asked for the same thing
    /// give equal values.
    pub fn stored(&self) -> StoredSpec {
        serde_json::from_value(serde_json::json!(self)).expect("a struct is a JSON object")
    }
}
