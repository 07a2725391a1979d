//! The options that choose and size a platform, and `0sim platform`.

use clap::{Args, Subcommand, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use zerosim_shared::size::Size;

use super::name;
use crate::lasting::DEFAULT_NAME;
use crate::settings::Platform;

/// A lasting platform's `settings.json` keeps these, under these names.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Platform", about = None, long_about = None)]
#[serde(default)]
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
    /// An emulated platform's physical address bits, to try out a smaller CPU [default: 46]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(36..=46))]
    pub platform_address_bits: Option<u32>,
    /// Do without EPT and NPT, at a cost in density [default: if the target needs more bits]
    #[arg(long)]
    pub shadow_paging: bool,
    /// More for the command line of the embedded platform's kernel
    #[arg(long, value_name = "TEXT")]
    pub platform_append: Option<String>,
}

impl PlatformArgs {
    /// Those that ask for an embedded platform just like this one.
    pub fn describing(platform: &Platform) -> Self {
        Self {
            engine: EngineChoice::from_str(&platform.engine.to_string(), false).unwrap_or_default(),
            platform_memory: Some(Size(platform.memory)),
            platform_cpus: Some(platform.cpus),
            platform_disk: platform.swap.map(|swap| Size(swap.disk)),
            platform_address_bits: Some(platform.address_bits),
            shadow_paging: platform.shadow_paging,
            platform_append: Some(platform.append.clone()),
        }
    }

    /// As they would be typed, but for those that were not.
    pub fn to_flags(&self) -> Vec<String> {
        let engine = self.engine.to_possible_value().filter(|_| self.engine != EngineChoice::Auto);
        let flags = [
            engine.map(|engine| format!("--engine={}", engine.get_name())),
            self.platform_memory.map(|size| format!("--platform-memory={}", size.exactly())),
            self.platform_cpus.map(|cpus| format!("--platform-cpus={cpus}")),
            self.platform_disk.map(|size| format!("--platform-disk={}", size.exactly())),
            self.platform_address_bits.map(|bits| format!("--platform-address-bits={bits}")),
            self.shadow_paging.then(|| "--shadow-paging".into()),
            self.platform_append.as_ref().map(|text| format!("--platform-append={text}")),
        ];
        flags.into_iter().flatten().collect()
    }

    /// Whether they say anything that only an embedded platform can follow.
    pub fn are_for_embedded(&self) -> bool {
        *self != Self { engine: self.engine, ..Self::default() }
    }

    /// These, with `older` for what they leave open.
    pub fn or(&self, older: &Self) -> Self {
        Self {
            engine: if self.engine == EngineChoice::Auto { older.engine } else { self.engine },
            platform_memory: self.platform_memory.or(older.platform_memory),
            platform_cpus: self.platform_cpus.or(older.platform_cpus),
            platform_disk: self.platform_disk.or(older.platform_disk),
            platform_address_bits: self.platform_address_bits.or(older.platform_address_bits),
            shadow_paging: self.shadow_paging || older.shadow_paging,
            platform_append: self.platform_append.clone().or(older.platform_append.clone()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    /// The first of host, kvm and exact that works here; tcg for several platform CPUs
    #[default]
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

#[derive(Subcommand)]
pub enum PlatformCommand {
    /// Start one, with these options or else those of its last start
    Start {
        #[arg(default_value = DEFAULT_NAME, value_parser = name)]
        name: String,
        #[command(flatten)]
        platform: PlatformArgs,
    },
    /// Stop one, and free its memory and disk
    Stop {
        #[arg(default_value = DEFAULT_NAME, value_parser = name)]
        name: String,
        /// Stop its targets first
        #[arg(long)]
        force: bool,
    },
    /// List them, with what each has left
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Enlarge one's disk while it runs
    Grow {
        #[arg(default_value = DEFAULT_NAME, value_parser = name)]
        name: String,
        /// The new size
        #[arg(long, value_name = "SIZE", visible_alias = "platform-disk")]
        disk: Size,
    },
}
