//! What a target's agent tells a profiler about the code that its processes have mapped.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The most changes that one message has.
pub const MAX_CHANGES: usize = 512;

/// The agent's number for a file.
pub type FileId = u32;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Comes before the file's first mapping. `head` is its start, which has its build's id, and so
    /// shows whether the user's machine has the same file at that path.
    File {
        id: FileId,
        path: OsString,
        #[serde(with = "serde_bytes")]
        head: Vec<u8>,
    },
    Exec {
        pid: u32,
        name: String,
    },
    Fork {
        parent: u32,
        child: u32,
    },
    Map {
        pid: u32,
        mapping: Mapping,
    },
    Exit {
        pid: u32,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub file: Option<FileId>,
}
