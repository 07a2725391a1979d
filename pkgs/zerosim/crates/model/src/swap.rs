//! What a platform says of its swap.

use serde::{Deserialize, Serialize};
use zerosim_shared::size::{MIB, Size};

/// How full the thin pool is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fill {
    pub data: f64,
    pub metadata: f64,
    /// Whether the pool can take no more writes. Swap still looks free then, and reclaim retries
    /// the same writes for ever.
    pub exhausted: bool,
    /// The total sizes, of which `data` and `metadata` are the used fractions.
    pub data_bytes: u64,
    pub metadata_bytes: u64,
}

/// All of a platform's swap, as `0sim status --json` has it.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    pub used_bytes: u64,
    pub devices: Vec<String>,
    pub thin_fill: Option<Fill>,
}

impl Summary {
    pub fn describe(&self) -> String {
        if self.devices.is_empty() {
            return "none; see systemctl status zerosim-swap".into();
        }
        // Round the size up, since each device keeps a page for its header.
        let size = Size(self.bytes.next_multiple_of(MIB));
        let fill =
            self.thin_fill.map(|fill| format!("; the disk is {:.0}% full", fill.data * 100.0));
        format!("{size} on {}{}", self.devices.join(", "), fill.unwrap_or_default())
    }
}
