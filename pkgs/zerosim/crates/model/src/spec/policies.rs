//! The options of `0sim run` that put a memory policy or its tools around the command.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use zerosim_cbmm::options::{Thp, interval, percent};
use zerosim_shared::size::Size;

use super::stored::as_typed;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Memory policies")]
#[serde(rename_all = "kebab-case")]
pub struct PolicySpec {
    /// Use huge pages and eager paging only where this CBMM profile finds them worth their cost
    #[arg(long, value_name = "PROFILE", conflicts_with_all = ["thp", "extmem"])]
    #[serde(serialize_with = "as_typed")]
    pub cbmm: Option<PathBuf>,
    /// Where the target uses transparent huge pages
    #[arg(long, value_enum, ignore_case = true, value_name = "MODE")]
    #[serde(serialize_with = "as_typed")]
    pub thp: Option<Thp>,
    /// First break up so much of its free memory
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub fragment: Option<u8>,
    /// Count its page faults by latency and cause
    #[arg(long)]
    pub trace_faults: bool,
    /// Sample how much of the command's memory is in huge pages
    #[arg(long, value_name = "INTERVAL", value_parser = interval)]
    #[serde(serialize_with = "as_typed")]
    pub huge_usage: Option<Duration>,
    /// Page the command's memory in user space, as in dram=8G,swap=/dev/vda,policy=lru
    #[arg(long, value_name = "KEY=VALUE,...", conflicts_with_all = ["workload", "memory_limit"])]
    pub extmem: Option<String>,
    /// Keep the command within this much RAM, and have Linux swap the rest to the scratch disk
    #[arg(long, value_name = "SIZE", requires = "disk")]
    #[serde(serialize_with = "as_typed")]
    pub memory_limit: Option<Size>,
}
