//! What a run and its session say to each other to save a target, or to restore one.
//!
//! A target's RAM is counted in extents of 2 MiB, from the start of its first node.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The virtual hardware of a saved target. This is stored in its checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// QEMU's machine type, with its version, such as `pc-q35-10.0`.
    pub machine: String,
    /// The words of the CPU's feature bits, by where CPUID has them.
    pub features: BTreeMap<String, u64>,
}

/// What a session sends as it saves its target, in this order.
#[derive(Serialize, Deserialize)]
pub enum Part {
    /// The target stands still from here on, and has no request for a file on its way.
    Hardware(Hardware),
    /// More of the state of QEMU's devices.
    Devices(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Some of the RAM that is not zero. docs/checkpoints.md has the format of the bytes.
    Chunk {
        extents: Vec<Range<u64>>,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Done,
    /// Comes in place of any of the others. The target then goes on.
    Failed(String),
}
