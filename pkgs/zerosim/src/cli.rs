//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use zerosim_shared::size::Size;
use zerosim_shared::workload::{Workload, WorkloadError};

use crate::appliance::SETTINGS_FILE;
use crate::cpus::Cpus;
use crate::manuals::Shell;
use crate::settings::{Clock, View};

const EXIT_STATUS: &str = "\
Exit status: the command's own, or
  2         bad arguments, or a target that cannot work here
  123       the target panicked, or ran out of its own memory
  124       timeout
  125       the simulator failed, or ran out of memory
  126, 127  the command is not executable, or not found
  130       interrupted";

/// Run a Linux machine with terabytes of RAM on a small box
#[derive(Parser)]
#[command(name = "0sim", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Boot a target, run a command in it, and pass its input, output and exit status through
    #[command(after_help = EXIT_STATUS)]
    Run(Box<RunArgs>),
    /// Say what this machine can simulate, how large, and what to fix
    Doctor(PlatformArgs),
    /// Check that this machine hides its work from a target and keeps its memory
    #[command(after_help = "Exit status: 0 passed, 1 failed, 2 could not start")]
    Selftest {
        /// Where to keep the report and the logs [default: a new folder in ./0sim-results]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        platform: PlatformArgs,
    },
    /// List this appliance's targets
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check an appliance's settings file, without looking at the machine
    Check {
        #[arg(default_value = SETTINGS_FILE)]
        file: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// What a platform's systemd units call
    #[command(subcommand, hide = true)]
    Internal(Internal),
}

#[derive(Subcommand)]
pub enum Internal {
    /// Run the target that the 0sim outside this embedded platform asks for
    Serve(View),
    /// Set up or grow swap as the settings say, or else on this blank disk
    SwapOn {
        #[arg(long, env = "ZEROSIM_SWAP_DISK", requires = "size")]
        disk: Option<PathBuf>,
        /// The volume's virtual size
        #[arg(long, env = "ZEROSIM_SWAP_SIZE", requires = "disk")]
        size: Option<Size>,
    },
    /// Run a target of the settings file
    RunDeclared { name: String },
    /// Start the targets that are new there, and stop those that are gone
    Reconcile,
    /// Publish the metrics, again and again
    Monitor,
    /// Write the man pages and the completions, laid out as under /usr/share
    Manuals { share_dir: PathBuf },
}

#[derive(Parser)]
pub struct RunArgs {
    /// The target's RAM, such as 512G or 1.5T
    #[arg(short, long, value_name = "SIZE", default_value = "16G")]
    pub memory: Size,
    /// The target's vCPUs
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub cpus: u32,
    /// Keep its QEMU on these CPUs, such as 2,4-7 (host engine)
    #[arg(long, value_name = "LIST")]
    pub pin: Option<Cpus>,
    /// A bzImage or a built kernel tree [default: the distribution's stock kernel]
    #[arg(long, value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// More for the target kernel's command line
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub append: Vec<String>,
    /// CPU features to show or hide, such as +avx2,-x2apic
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, value_delimiter = ',')]
    #[arg(value_parser = cpu_feature)]
    pub cpu_features: Vec<String>,
    /// Run memcached, rdtsc, stall, touch or verify instead of a command
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]", conflicts_with = "command")]
    #[arg(value_parser = workload)]
    pub workload: Option<(String, Workload)>,
    /// The target's clock
    #[arg(long, value_enum, ignore_case = true, default_value = "virtual")]
    pub clock: Clock,
    /// Give up after this much wall time, boot included, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// The result directory, new or empty [default: a new one in ./0sim-results]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// A name for the run, kept in its result
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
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
    /// How much of the target stays uncompressed [default: a fifth of the platform's RAM]
    #[arg(long, value_name = "SIZE")]
    pub window: Option<Size>,
    /// Boot the guest directly on the exact engine, with no platform, to compare a target with
    #[arg(long, conflicts_with_all = ["PlatformArgs", "clock", "window"])]
    pub ground_truth: bool,
    /// Stop the target's QEMU for this long, soon after the command's first output
    #[arg(long, hide = true, value_parser = duration)]
    pub stall: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Platform")]
pub struct PlatformArgs {
    /// What the platform runs on
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub engine: EngineChoice,
    /// The embedded platform's RAM [default: 2G for each terabyte of the target]
    #[arg(long, value_name = "SIZE")]
    pub platform_memory: Option<Size>,
    /// The embedded platform's CPUs [default: as many as the target's, if this machine has them]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=255))]
    pub platform_cpus: Option<u32>,
    /// The sparse disk behind its swap [default: a sixteenth of the target, and at least 16G]
    #[arg(long, value_name = "SIZE")]
    pub platform_disk: Option<Size>,
}

impl PlatformArgs {
    /// For another `0sim` to make the same choices.
    pub fn to_flags(&self) -> Vec<String> {
        let engine = self.engine.to_possible_value();
        let flags = [
            engine.map(|engine| format!("--engine={}", engine.get_name())),
            self.platform_memory.map(|size| format!("--platform-memory={}B", size.0)),
            self.platform_cpus.map(|cpus| format!("--platform-cpus={cpus}")),
            self.platform_disk.map(|size| format!("--platform-disk={}B", size.0)),
        ];
        flags.into_iter().flatten().collect()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum EngineChoice {
    /// The first of host, kvm and tcg that works here
    Auto,
    /// This machine, which runs kernel-0sim
    Host,
    /// An embedded platform under nested KVM
    Kvm,
    /// An embedded platform, emulated
    Tcg,
    /// The same, at one nanosecond an instruction
    Exact,
}

pub fn workload(text: &str) -> Result<(String, Workload), WorkloadError> {
    Ok((text.into(), text.parse()?))
}

/// A bare number is seconds, as for timeout(1).
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let text = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.into() };
    match humantime::parse_duration(&text) {
        Ok(Duration::ZERO) => Err("a timeout must be above zero".into()),
        result => result.map_err(|error| format!("{error}; try 90s, 15m or 2h")),
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn name(text: &str) -> Result<String, &'static str> {
    (is_word(text) && text.len() <= 64)
        .then(|| text.into())
        .ok_or("a name is an ASCII letter or digit, then up to 63 more of them or of . _ -")
}

/// Gives QEMU's spelling, in which a later setting overrides an earlier one.
pub fn cpu_feature(text: &str) -> Result<String, &'static str> {
    match text.trim().to_ascii_lowercase().replace('_', "-").split_at_checked(1) {
        Some(("+", feature)) if is_word(feature) => Ok(format!("{feature}=on")),
        Some(("-", feature)) if is_word(feature) => Ok(format!("{feature}=off")),
        _ => Err("expected +FEATURE or -FEATURE"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_or_seconds() {
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(duration(" 1h 30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        for text in ["0", "-1", "soon", "inf", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_cpu_feature_cannot_carry_another_option() {
        assert_eq!(cpu_feature("-X2APIC").as_deref(), Ok("x2apic=off"));
        for text in ["x2apic", "+a=b", "-", "", "é"] {
            assert!(cpu_feature(text).is_err(), "{text}");
        }
    }
}
