//! A machine that is set up as a platform for good: its settings, its units and its live state.
//!
//! `access/tmpfiles.conf` makes the folders named here.

pub mod declared;
pub mod monitor;
mod typed;
pub mod units;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const SETTINGS_FILE: &str = "/etc/0sim/platform.toml";
pub const FILL_FILE: &str = "/run/zerosim/fill.json";
pub const LISTINGS_DIR: &str = "/run/zerosim/targets";
/// Has a file for each declared target that has started since boot.
const STARTED_DIR: &str = "/run/zerosim/started";
/// Has a folder of results for each declared target.
pub const RESULTS_DIR: &str = "/var/lib/zerosim";
pub const QUEUE_DIR: &str = "/var/lib/zerosim-queue";

pub fn is_this_machine() -> bool {
    Path::new(LISTINGS_DIR).exists()
}

/// The user and group `zerosim`. A static program cannot look names up, but they own this folder.
pub fn account() -> Option<(u32, u32)> {
    Path::new(STARTED_DIR).metadata().ok().map(|folder| (folder.uid(), folder.gid()))
}
