//! A machine that is set up as a platform for good: its settings, its units and its live state.
//!
//! `access/tmpfiles.conf` makes the folders named here.

pub mod declared;
pub mod listing;
pub mod monitor;
pub mod status;
mod text;
pub mod units;

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub const SETTINGS_FILE: &str = "/etc/0sim/platform.toml";
pub const FILL_FILE: &str = "/run/zerosim/fill.json";
const LISTINGS_DIR: &str = "/run/zerosim/targets";
/// Has a folder of results for each declared target.
const RESULTS_DIR: &str = "/var/lib/zerosim";

pub fn is_this_machine() -> bool {
    Path::new(LISTINGS_DIR).exists()
}

/// Replaces a file by a rename, so that it is always whole, and lets anyone read it.
fn publish(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
