//! Digests of the files that a run's result depends on. They show whether two runs used the same
//! files.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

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

pub fn of_file(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hasher = XxHash64::with_seed(0);
    while let length @ 1.. = reader.fill_buf()?.len() {
        hasher.write(reader.buffer());
        reader.consume(length);
    }
    Ok(format!("{:016x}", hasher.finish()))
}
