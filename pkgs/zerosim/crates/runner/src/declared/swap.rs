//! The `[swap]` table of the settings file.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use zerosim_model::limits::{self, Limit};
use zerosim_shared::size::{Size, TIB};

use super::value;

/// The folders under `/dev/disk` whose names stay with a disk across boots, and when it is wiped.
const STABLE_FOLDERS: [&str; 4] = ["by-id", "by-path", "by-partuuid", "by-partlabel"];

#[derive(Debug, Default, PartialEq)]
pub struct Swap {
    pub disk: Option<PathBuf>,
    pub size: Option<u64>,
    pub wipe: bool,
}

impl Swap {
    pub(super) fn read(settings: Vec<(String, Value)>) -> Result<Self> {
        let mut swap = Self::default();
        for (key, value) in &settings {
            swap.set(key, value).with_context(|| value::place(key, value))?;
        }
        match &swap.disk {
            None => ensure!(!swap.wipe, "wipe is set, and there is no disk to wipe"),
            Some(disk) => ensure!(
                is_stable(disk),
                "disk = {disk:?} may name another disk at the next boot; use a name in /dev/disk/{}",
                STABLE_FOLDERS.join(", "),
            ),
        }
        Ok(swap)
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        match key {
            "disk" => self.disk = Some(value::text(value)?.into()),
            "wipe" => self.wipe = value::flag(value)?,
            "size" => {
                let Size(size) = value::text(value)?.parse()?;
                let limit = Limit::new(15 * TIB, "a swap device holds under 16T");
                limit.check_size("a size", size, limits::MIN_DISK)?;
                self.size = Some(size);
            }
            _ => bail!("the keys are disk, size and wipe"),
        }
        Ok(())
    }
}

fn is_stable(disk: &Path) -> bool {
    let parts: Vec<_> =
        disk.strip_prefix("/dev/disk").iter().flat_map(|p| p.components()).collect();
    matches!(parts[..], [Component::Normal(folder), Component::Normal(_)]
        if STABLE_FOLDERS.iter().any(|stable| folder == *stable))
}
