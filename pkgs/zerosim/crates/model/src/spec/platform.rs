//! The options that choose and size a platform.

use clap::{Args, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zerosim_shared::size::Size;

use super::stored::as_typed;
use crate::settings::Platform;

/// The lasting platform of a detached run that names none.
pub const DEFAULT_PLATFORM: &str = "default";

#[derive(Args, Clone, Debug, Default, PartialEq, Serialize)]
#[command(next_help_heading = "Platform")]
#[serde(rename_all = "kebab-case")]
pub struct PlatformSpec {
    /// What the platform runs on
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub engine: EngineChoice,
    /// The embedded platform's RAM [default: 512M for each terabyte of the target, and at least 2G]
    #[arg(long, value_name = "SIZE")]
    #[serde(serialize_with = "as_typed")]
    pub platform_memory: Option<Size>,
    /// The embedded platform's CPUs [default: as many as the target's, if this machine has them]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=255))]
    pub platform_cpus: Option<u32>,
    /// The sparse disk behind its swap [default: a 16th of the target, from 16G to 32 times its RAM]
    #[arg(long, value_name = "SIZE")]
    #[serde(serialize_with = "as_typed")]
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

impl PlatformSpec {
    /// Returns the options that ask for an embedded platform just like `platform`.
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

    /// Returns the options as command-line flags, without those that have their default value.
    pub fn to_flags(&self) -> Vec<String> {
        let [given, default] = [self, &Self::default()].map(|spec| serde_json::json!(spec));
        let options = given.as_object().into_iter().flatten();
        let flags = options.filter(|(name, value)| default[name] != **value);
        let flag = |(name, value): (&String, &Value)| match value {
            Value::Bool(_) => format!("--{name}"),
            Value::String(text) => format!("--{name}={text}"),
            number => format!("--{name}={number}"),
        };
        flags.map(flag).collect()
    }

    /// Whether any option is set that only an embedded platform can follow.
    pub fn are_for_embedded(&self) -> bool {
        *self != Self { engine: self.engine, ..Self::default() }
    }

    /// Returns these options, with the unset ones taken from `older`.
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
