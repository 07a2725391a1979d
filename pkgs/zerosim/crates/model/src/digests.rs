//! Digests of the files that a run's result depends on. They show whether two runs used the same
//! files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digests {
    pub kernel: String,
    pub modules: Option<String>,
    pub program: Option<String>,
    /// The id of the checkpoint that the run started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// The digests of input files, keyed by their names in the options, the command or a script.
    pub inputs: BTreeMap<String, String>,
}

pub fn of_bytes(bytes: &[u8]) -> String {
    format!("{:016x}", XxHash64::oneshot(0, bytes))
}
