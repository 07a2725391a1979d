//! The options of `0sim run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use zerosim_shared::monitor::Monitor;
use zerosim_shared::size::Size;
use zerosim_shared::workload::Workload;

use super::{PlatformArgs, PolicyArgs, cpu_feature, drift, name, timeout, workload};
use crate::cpus::Cpus;
use crate::result::threshold::Threshold;
use crate::settings::{Clock, Idle};
use crate::slow::disk::SlowDisk;
use crate::slow::memory::Spec;
use crate::slow::memory::events::Counter;

#[derive(Parser)]
pub struct RunArgs {
    /// The target's RAM, such as 512G or 1.5T
    #[arg(short, long, value_name = "SIZE", default_value = "16G")]
    pub memory: Size,
    /// The target's vCPUs
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub cpus: u32,
    /// Its NUMA nodes, which share its RAM and vCPUs evenly
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub nodes: u32,
    /// Give it a blank disk, /dev/vda, which is thrown away with it
    #[arg(long, value_name = "SIZE")]
    pub scratch_disk: Option<Size>,
    /// Give that disk a speed in target time, as in latency=100us,bandwidth=500M
    #[arg(long, value_name = "KEY=VALUE,...", requires = "scratch_disk")]
    pub slow_disk: Option<SlowDisk>,
    /// Slow its RAM, or a tier of it, as in size=1T,read=300ns,write=1us,bandwidth=10G
    #[arg(long, value_name = "KEY=VALUE,...", group = "slow")]
    pub slow_memory: Option<Spec>,
    /// The same, from Quartz's nvmemul.ini
    #[arg(long, value_name = "FILE", group = "slow")]
    pub quartz: Option<PathBuf>,
    /// Count this for slow memory, instead of the CPU's usual events, as in misses=r20d1
    #[arg(long, value_name = "ROLE=EVENT", value_delimiter = ',', requires = "slow")]
    pub slow_event: Vec<Counter>,
    /// Let it write to this folder of yours
    #[arg(long, value_name = "DIR")]
    pub share: Vec<PathBuf>,
    /// Let it make connections; this machine is 10.0.2.2 there
    #[arg(long)]
    pub network: bool,
    /// Keep its QEMU on these CPUs, such as 2,4-7 (host engine)
    #[arg(long, value_name = "LIST")]
    pub pin: Option<Cpus>,
    /// A bzImage, a built kernel tree or a Debian kernel package [default: a stock kernel]
    #[arg(long, value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// More for the target kernel's command line
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub append: Vec<String>,
    /// CPU features to show or hide, such as +avx2,-x2apic
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, value_delimiter = ',')]
    #[arg(value_parser = cpu_feature)]
    pub cpu_features: Vec<String>,
    /// Run a workload, such as touch, memcached, redis or boot, instead of a command
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]", conflicts_with = "command")]
    #[arg(value_parser = workload)]
    pub workload: Option<(String, Workload)>,
    /// Sample buddyinfo, meminfo, psi or vmstat, every second of target time or as in psi:100ms
    #[arg(long, value_name = "NAME[:INTERVAL]", value_delimiter = ',')]
    pub monitor: Vec<Monitor>,
    /// The target's clock
    #[arg(long, value_enum, ignore_case = true, default_value = "virtual")]
    pub clock: Clock,
    /// How far one vCPU's clock may get ahead of another's, from 10us to 1s [default: 1ms]
    #[arg(long, value_name = "DURATION", value_parser = drift)]
    pub drift: Option<Duration>,
    /// Run several vCPUs faster, and let CLOCK_MONOTONIC step back and stand still between them
    #[arg(long)]
    pub loose_clock: bool,
    /// What becomes of the time in which every vCPU is idle
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub idle: Idle,
    /// Give up after this much wall time, boot included, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// Exit with 1 if a figure is so, as in 'boot_ns > 3s'; for git bisect run
    #[arg(long, value_name = "CONDITION")]
    pub fail_if: Vec<Threshold>,
    /// The result directory, new or empty [default: a new one in ./0sim-results]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// A name for the run, by which other commands find it [default: run-PID]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Print the run's name and go on in the background; with no command, it idles until stopped
    #[arg(short, long, conflicts_with_all = ["tty", "ground_truth"])]
    pub detach: bool,
    /// Print the QEMU command lines, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Give the command a terminal, as the default shell has; Ctrl-C then goes to the command
    #[arg(short, long)]
    pub tty: bool,
    /// Print no progress and no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// The command and its arguments [default: a shell]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub platform: PlatformArgs,
    /// Run on this lasting platform, and start it if need be [default with --detach: default]
    #[arg(long = "platform", value_name = "NAME", value_parser = name)]
    pub lasting: Option<String>,
    /// How much of the target stays uncompressed; 0M turns zbit off [default: a fifth of the platform's RAM]
    #[arg(long, value_name = "SIZE")]
    pub window: Option<Size>,
    /// Boot the guest directly on the exact engine, with no platform, to compare a target with
    #[arg(long, conflicts_with_all = ["PlatformArgs", "lasting", "clock", "drift", "loose_clock", "idle", "window"])]
    pub ground_truth: bool,
    /// Stop the target's QEMU for this long, soon after the command's first output
    #[arg(long, hide = true, value_parser = timeout)]
    pub stall: Option<Duration>,
    /// Leave this many cycles out at each exit, in place of the stored calibration's
    #[arg(long, hide = true)]
    pub credit: Option<u64>,
    #[command(flatten)]
    pub policies: PolicyArgs,
}
