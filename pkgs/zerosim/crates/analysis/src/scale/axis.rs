//! What is scaled: a target's memory, or its vCPUs.

use clap::ValueEnum;
use serde::Serialize;
use zerosim_model::units::Unit;
use zerosim_shared::size::{PAGE, Size, TIB};

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Over {
    Memory,
    Cpus,
}

impl Over {
    /// The option of a run that it stands for.
    pub fn key(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpus => "cpus",
        }
    }

    pub(super) fn figure(self) -> &'static str {
        match self {
            Self::Memory => "target.memory_bytes",
            Self::Cpus => "target.cpus",
        }
    }

    /// Parses the size to predict for, in bytes or vCPUs.
    pub fn goal(self, text: Option<&str>) -> Result<u64, String> {
        let size = match (self, text) {
            (Self::Memory, None) => 16 * TIB,
            (Self::Cpus, None) => 256,
            (Self::Memory, Some(text)) => {
                text.parse::<Size>().map_err(|error| error.to_string())?.0
            }
            (Self::Cpus, Some(text)) => {
                text.trim().parse().or(Err("expected a number of vCPUs"))?
            }
        };
        if self.n(size as f64) < 1.0 { Err("that is too small".into()) } else { Ok(size) }
    }

    /// The `n` of a fit.
    pub(super) fn n(self, size: f64) -> f64 {
        if self == Self::Memory { size / PAGE as f64 } else { size }
    }

    pub(super) fn unit(self) -> Unit {
        if self == Self::Memory { Unit::Bytes } else { Unit::None }
    }

    pub(super) fn show(self, size: u64) -> String {
        match (self, size) {
            (Self::Memory, _) => Size(size).to_string(),
            (Self::Cpus, 1) => "1 vCPU".into(),
            (Self::Cpus, _) => format!("{size} vCPUs"),
        }
    }
}
