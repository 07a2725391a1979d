//! A machine that is set up as a platform for good: its settings, its units and its live state.
//!
//! `access/tmpfiles.conf` makes the folders named here.

pub mod declared;
pub mod listing;
pub mod monitor;
pub mod status;
mod text;
pub mod units;

use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;
use zerosim_shared::size::MIB;

pub const SETTINGS_FILE: &str = "/etc/0sim/platform.toml";
pub const FILL_FILE: &str = "/run/zerosim/fill.json";
const LISTINGS_DIR: &str = "/run/zerosim/targets";
/// Has a file for each declared target that has started since boot.
const STARTED_DIR: &str = "/run/zerosim/started";
/// Has a folder of results for each declared target.
const RESULTS_DIR: &str = "/var/lib/zerosim";
/// Above the largest settings file, of which a listing or a result may hold a copy.
const MAX_JSON: u64 = 32 * MIB;

pub fn is_this_machine() -> bool {
    Path::new(LISTINGS_DIR).exists()
}

/// The user and group `zerosim`. A static program cannot look names up, but they own this folder.
pub fn account() -> Option<(u32, u32)> {
    Path::new(STARTED_DIR).metadata().ok().map(|folder| (folder.uid(), folder.gid()))
}

/// For a file that a member or a target may have made anything of, such as a link or a FIFO.
fn read_untrusted<T: DeserializeOwned>(folder: &File, name: &str) -> Option<T> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty()).ok()?);
    serde_json::from_reader(BufReader::new(file.take(MAX_JSON))).ok()
}

fn open_folder(path: &Path) -> Option<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
}

/// Replaces a file by a rename, so that it is always whole, and lets anyone read it.
fn publish(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
