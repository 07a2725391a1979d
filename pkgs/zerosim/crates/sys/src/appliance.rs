//! Where an appliance keeps its settings and its live state.
//!
//! `access/tmpfiles.conf` makes the folders named here.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const SETTINGS_FILE: &str = "/etc/0sim/platform.toml";
pub const FILL_FILE: &str = "/run/zerosim/fill.json";
pub const REGISTRY_DIR: &str = "/run/zerosim/targets";
/// The folder that holds a file for each declared target that has started since boot.
pub const STARTED_DIR: &str = "/run/zerosim/started";
/// The folder that holds the results of each declared target, in a subfolder of its own.
pub const RESULTS_DIR: &str = "/var/lib/zerosim";
pub const QUEUE_DIR: &str = "/var/lib/zerosim-queue";

#[derive(Debug, thiserror::Error)]
#[error("only members of the group zerosim may use this appliance")]
pub struct NotAMember;

pub fn is_this_machine() -> bool {
    Path::new(REGISTRY_DIR).exists()
}

/// Returns the ids of the user and group `zerosim`. A static program cannot look names up, so this
/// reads them from a folder that the account owns.
pub fn account() -> Option<(u32, u32)> {
    Path::new(STARTED_DIR).metadata().ok().map(|folder| (folder.uid(), folder.gid()))
}
