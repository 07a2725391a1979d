//! Swap on LVM thin volumes, which take disk space only for what spills.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use zerosim_model::swap::Fill;
use zerosim_sys::appliance::FILL_FILE;
use zerosim_sys::tool::call;

use super::disk::{Contents, Disk};
use super::{CANNOT_MOVE, Device, dm};

/// The start of each swap volume's path. The volumes are called `swap`, `swap1`, `swap2` and so on.
pub const VOLUMES: &str = "/dev/mapper/zerosim-swap";
const POOL: &str = "zerosim-pool-tpool";
const POOL_DEVICE: &str = "/dev/mapper/zerosim-pool-tpool";
const CHUNK: u64 = 128 << 10;
const METADATA_BLOCK: u64 = 4 << 10;
/// The LVM tag that tells our volume group from another of the same name.
const TAG: &str = "zerosim-swap";

/// The options for a new pool. When it is full, it fails a write at once instead of stalling
/// reclaim for a minute. Swap never reads what it has not written, so new chunks need no zeroing.
const NEW_POOL: &str = "--extents 100%FREE --chunksize 128k --zero n --errorwhenfull y \
                        --discards passdown --poolmetadataspare n";

/// Builds an `lvm` command that sees this disk and no other.
fn lvm(disk: &Disk, line: &str) -> Command {
    let mut command = Command::new("lvm");
    command.args(line.split_whitespace()).arg("--devices").arg(&disk.device);
    command
}

fn volumes(disk: &Disk) -> Result<Vec<String>> {
    let names = call(&mut lvm(disk, "lvs --noheadings -o lv_name zerosim"))?;
    Ok(names.split_whitespace().map(String::from).collect())
}

fn is_our_volume(name: &str) -> bool {
    let number = name.strip_prefix("swap");
    name == "pool" || number.is_some_and(|number| number.bytes().all(|b| b.is_ascii_digit()))
}

/// Describes what a disk with an LVM label holds that is not ours, or returns `None` if it is all
/// ours.
pub fn foreign_contents(disk: &Disk) -> Result<Option<String>> {
    let group = call(lvm(disk, "pvs --noheadings -o vg_name,vg_tags,pv_count").arg(&disk.device))?;
    Ok(match group.split_whitespace().collect::<Vec<_>>()[..] {
        ["zerosim", TAG, "1"] => {
            let other = volumes(disk)?.into_iter().find(|name| !is_our_volume(name));
            other.map(|name| format!("the LVM volume {name}"))
        }
        [name, _, ..] => Some(format!("the LVM group {name}")),
        _ => Some("an LVM label".into()),
    })
}

/// Sets up a pool and one volume on a disk with no group.
pub fn create(disk: &Disk, bytes: u64) -> Result<()> {
    disk.deny_rotation()?;
    // Turn automatic activation off, since the group must not be activated before `deny_rotation`.
    let line = format!("vgcreate --addtag {TAG} --setautoactivation n zerosim");
    call(lvm(disk, &line).arg(&disk.device))?;
    add_volume(disk, "", bytes, NEW_POOL)
}

pub fn start(
    disk: &Disk,
    contents: Contents,
    in_use: &[Device],
    growth: Option<u64>,
) -> Result<()> {
    let is_here = contents == Contents::Ours && disk.is_held();
    if !is_here {
        check_name_is_free(disk)?;
        ensure!(!Path::new(POOL_DEVICE).exists(), CANNOT_MOVE);
    }
    match (contents, in_use, growth) {
        (Contents::Ours, [_, ..], _) => grow(disk, in_use, growth),
        (_, _, None) => Ok(()),
        (Contents::Ours, [], Some(bytes)) => renew(disk, bytes),
        (Contents::Blank, _, Some(bytes)) => create(disk, bytes),
        (Contents::ToWipe, _, Some(bytes)) => disk.wipe().and_then(|()| create(disk, bytes)),
    }
}

/// Fails if another disk has somebody else's volume group called `zerosim`. If we made a second
/// group of that name, its owner could no longer address the first.
fn check_name_is_free(disk: &Disk) -> Result<()> {
    let line = "pvs --noheadings --select vg_name=zerosim -o pv_name,vg_tags";
    for row in call(Command::new("lvm").args(line.split(' ')))?.lines() {
        let mut fields = row.split_whitespace();
        let (other, tags) = (Path::new(fields.next().unwrap_or_default()), fields.next());
        ensure!(
            tags == Some(TAG) || other.canonicalize().is_ok_and(|other| other == disk.device),
            "{} holds another LVM group called zerosim; rename that with vgrename",
            other.display()
        );
    }
    Ok(())
}

/// Replaces the pool of an earlier boot with a new one. Swap holds nothing from one boot to the
/// next, so it does not matter what a power cut has done to the old pool.
fn renew(disk: &Disk, bytes: u64) -> Result<()> {
    disk.deny_rotation()?;
    call(&mut lvm(disk, "lvremove --yes --force --force zerosim"))?;
    call(lvm(disk, "pvresize").arg(&disk.device))?;
    add_volume(disk, "", bytes, NEW_POOL)
}

/// Extends the pool over any space that the disk has gained, and adds a volume of `growth` bytes.
pub fn grow(disk: &Disk, in_use: &[Device], growth: Option<u64>) -> Result<()> {
    call(lvm(disk, "pvresize").arg(&disk.device))?;
    if call(&mut lvm(disk, "vgs --noheadings -o vg_free_count zerosim"))?.trim() != "0" {
        call(&mut lvm(disk, "lvextend --extents +100%FREE zerosim/pool"))?;
    }
    let Some(bytes) = growth else { return Ok(()) };
    let names = volumes(disk)?;
    let number = (in_use.len()..).find(|number| !names.contains(&format!("swap{number}")));
    add_volume(disk, &number.unwrap_or_default().to_string(), bytes, "")
}

fn add_volume(disk: &Disk, suffix: &str, bytes: u64, pool_options: &str) -> Result<()> {
    let volume = format!("--type thin --name swap{suffix} --virtualsize {bytes}b --thinpool pool");
    call(&mut lvm(disk, &format!("lvcreate --yes {volume} {pool_options} zerosim")))?;
    super::swap_on(&format!("{VOLUMES}{suffix}"), bytes)
}

/// Returns how full the thin pool is, or `None` if there is no pool. Only root may ask the kernel,
/// so other users read the file that the monitor publishes.
pub fn fill() -> Option<Fill> {
    if !Path::new(POOL_DEVICE).exists() {
        return None;
    }
    if !rustix::process::geteuid().is_root() {
        return serde_json::from_slice(&fs::read(FILL_FILE).ok()?).ok();
    }
    parse_fill(&dm::status(POOL).ok()?)
}

/// Parses the pool's status line, whose fields are described in Linux's thin-provisioning.rst.
fn parse_fill(status: &str) -> Option<Fill> {
    let fields: Vec<_> = status.split_whitespace().collect();
    if matches!(fields[..], ["Fail" | "Error"]) {
        // A failed pool does not report its size. Any size will do to show that none of it is left.
        return Some(Fill { exhausted: true, data_bytes: CHUNK, ..Fill::default() });
    }
    let part = |index: usize, block: u64| {
        let (used, total) = fields.get(index)?.split_once('/')?;
        let (used, total): (u64, u64) = (used.parse().ok()?, total.parse().ok()?);
        Some((used as f64 / total as f64, total * block))
    };
    let (metadata, metadata_bytes) = part(1, METADATA_BLOCK)?;
    let (data, data_bytes) = part(2, CHUNK)?;
    let exhausted = *fields.get(4)? != "rw";
    Some(Fill { data, metadata, exhausted, data_bytes, metadata_bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_takes_no_writes_is_exhausted() {
        let fill = |mode| parse_fill(&format!("1 16/64 4/32 - {mode} no_discard")).unwrap();
        let Fill { metadata, data, exhausted, data_bytes, .. } = fill("rw");
        assert_eq!((metadata, data, exhausted, data_bytes), (0.25, 0.125, false, 4 << 20));
        assert!(fill("out_of_data_space").exhausted && fill("ro").exhausted);
        assert!(parse_fill("Fail").unwrap().exhausted);
    }

    #[test]
    fn volumes_are_ours_by_their_whole_name() {
        assert_eq!(["pool", "swap", "swap12"].map(is_our_volume), [true; 3]);
        assert_eq!(["pool2", "swapfile", "data"].map(is_our_volume), [false; 3]);
    }
}
