//! Swap on LVM thin volumes, which take disk space only for what spills.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::disk::{Contents, Disk};
use super::{CANNOT_MOVE, Device};
use crate::appliance::FILL_FILE;
use crate::tool::call;

/// They are called swap, swap1, swap2...
pub const VOLUMES: &str = "/dev/mapper/zerosim-swap";
const POOL_DEVICE: &str = "/dev/mapper/zerosim-pool-tpool";

/// The tag tells our group from another of that name. Only we activate it, as that has to follow
/// [`Disk::deny_rotation`].
const CREATE_GROUP: &str = "vgcreate --yes --addtag zerosim-swap --setautoactivation n zerosim";
/// A full pool fails a write at once, instead of stalling reclaim for a minute. Swap never reads
/// what it has not written, so new chunks need no zeroing.
const NEW_POOL: &str = "--extents 100%FREE --chunksize 128k --zero n --errorwhenfull y \
                        --discards passdown --poolmetadataspare n";

/// LVM is shown this disk and no other.
fn lvm(disk: &Disk, line: &str) -> Command {
    let mut command = Command::new("lvm");
    command.args(line.split_whitespace()).arg("--devices").arg(&disk.device);
    command
}

pub fn is_ours(disk: &Disk) -> Result<bool> {
    let group = call(lvm(disk, "pvs --noheadings -o vg_name,vg_tags").arg(&disk.device))?;
    Ok(group.split_whitespace().eq(["zerosim", "zerosim-swap"]))
}

pub fn start(
    disk: &Disk,
    contents: Contents,
    in_use: &[Device],
    growth: Option<u64>,
) -> Result<()> {
    let volumes = match contents {
        Contents::Ours => call(&mut lvm(disk, "lvs --noheadings -o lv_name,lv_active zerosim"))?,
        _ => String::new(),
    };
    let volumes: Vec<Vec<_>> = volumes.lines().map(|l| l.split_whitespace().collect()).collect();
    let pool = volumes.iter().find(|fields| fields.first() == Some(&"pool"));
    let is_active = pool.is_some_and(|fields| fields.get(1) == Some(&"active"));
    ensure!(is_active || !Path::new(POOL_DEVICE).exists(), CANNOT_MOVE);

    if contents == Contents::ToWipe {
        disk.wipe()?;
    }
    disk.deny_rotation()?;
    if contents != Contents::Ours {
        call(lvm(disk, CREATE_GROUP).arg(&disk.device))?;
    }
    if pool.is_some() {
        // Swap from an earlier boot holds nothing, but has kept its space in the pool.
        for name in volumes.iter().filter_map(|fields| fields.first()) {
            if volume_path(name).is_some_and(|path| in_use.iter().all(|used| used.path != path)) {
                call(&mut lvm(disk, &format!("lvremove --yes zerosim/{name}")))?;
            }
        }
        grow_pool(disk)?;
    }

    let Some(bytes) = growth else { return Ok(()) };
    let mut suffixes = [String::new()].into_iter().chain((1..).map(|n: u32| n.to_string()));
    let is_free =
        |suffix: &String| in_use.iter().all(|used| used.path != VOLUMES.to_owned() + suffix);
    let suffix = suffixes.find(is_free).unwrap_or_default();
    let pool_options = if pool.is_some() { "" } else { NEW_POOL };
    let volume = format!("--type thin --name swap{suffix} --virtualsize {bytes}b --thinpool pool");
    call(&mut lvm(disk, &format!("lvcreate --yes {volume} {pool_options} zerosim")))?;
    super::swap_on(&format!("{VOLUMES}{suffix}"), bytes)
}

/// Of a volume that is one of ours.
fn volume_path(name: &str) -> Option<String> {
    let number = name.strip_prefix("swap")?;
    number.bytes().all(|byte| byte.is_ascii_digit()).then(|| format!("{VOLUMES}{number}"))
}

/// Takes whatever the disk has gained.
fn grow_pool(disk: &Disk) -> Result<()> {
    call(lvm(disk, "pvresize").arg(&disk.device))?;
    if call(&mut lvm(disk, "vgs --noheadings -o vg_free_count zerosim"))?.trim() != "0" {
        call(&mut lvm(disk, "lvextend --extents +100%FREE zerosim/pool"))?;
    }
    Ok(())
}

/// How full the pool is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub data: f64,
    pub metadata: f64,
    /// Swap still looks free then, and reclaim tries the same writes for ever.
    pub exhausted: bool,
}

impl Fill {
    /// None if there is no pool. Only root may ask the kernel; the rest get the monitor's word.
    pub fn read() -> Option<Self> {
        if !Path::new(POOL_DEVICE).exists() {
            return None;
        }
        if !rustix::process::geteuid().is_root() {
            return serde_json::from_slice(&fs::read(FILL_FILE).ok()?).ok();
        }
        Self::parse(&call(Command::new("dmsetup").args(["status", "--noflush", POOL_DEVICE])).ok()?)
    }

    /// The fields are in Linux's thin-provisioning.rst.
    fn parse(status: &str) -> Option<Self> {
        let fields: Vec<_> = status.split_whitespace().collect();
        let ratio = |index: usize| {
            let (used, total) = fields.get(index)?.split_once('/')?;
            Some(used.parse::<f64>().ok()? / total.parse::<f64>().ok()?)
        };
        Some(Self { metadata: ratio(4)?, data: ratio(5)?, exhausted: *fields.get(7)? != "rw" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_takes_no_writes_is_exhausted() {
        let fill =
            |mode| Fill::parse(&format!("0 8192 thin-pool 1 16/64 4/32 - {mode} no_discard"));
        assert_eq!(fill("rw"), Some(Fill { metadata: 0.25, data: 0.125, exhausted: false }));
        assert!(fill("out_of_data_space").unwrap().exhausted && fill("ro").unwrap().exhausted);
        assert_eq!(Fill::parse("0 8192 thin-pool Fail"), None);
    }

    #[test]
    fn only_our_own_volumes_are_ever_removed() {
        assert_eq!(volume_path("swap2").as_deref(), Some("/dev/mapper/zerosim-swap2"));
        assert_eq!(["pool", "swapfile", "data"].map(volume_path), [None, None, None]);
    }
}
