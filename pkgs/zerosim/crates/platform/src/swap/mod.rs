//! Sets up and grows a platform's swap. Every page in zswap needs a slot there, so swap is far
//! larger than whatever backs it: a thin pool on a disk, or nothing at all.
//!
//! Linux cannot resize a swap device that is in use, so swap grows by one more device. The next
//! boot starts again with a single one.

mod disk;
mod dm;
mod ram;
mod thin;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use zerosim_model::limits::Limit;
use zerosim_model::swap::Summary;
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::{GIB, MIB, TIB};
use zerosim_sys::tool::call;

pub use self::thin::fill;

/// The default size of swap, as a multiple of the platform's RAM. That gives slots for targets of
/// 1,024 times the RAM, and the slots take a twentieth of it.
const SIZE_PER_RAM: u64 = 64;
const MAX_DEFAULT_SIZE: u64 = 2 * TIB;
/// The largest size of swap, as a multiple of the platform's RAM. Its slots then take a fifth of
/// the RAM.
pub const MAX_SIZE_PER_RAM: u64 = 256;
/// The least difference in size that counts as growth. Sizes are never exact, since LVM rounds a
/// volume up and swap keeps a page of it.
const MIN_GROWTH: u64 = 16 * MIB;

const WRITEBACK: &str = "/sys/fs/cgroup/memory.zswap.writeback";
const CANNOT_MOVE: &str = "swap is already set up elsewhere, and moves only at a reboot";

pub struct Device {
    pub path: String,
    pub bytes: u64,
    used_bytes: u64,
}

impl Device {
    pub fn is_thin(&self) -> bool {
        self.path.starts_with(thin::VOLUMES)
    }

    pub fn is_ram(&self) -> bool {
        self.path.starts_with(ram::DISKS)
    }
}

/// Lists the swap devices that are in use, whoever set them up.
pub fn devices() -> Vec<Device> {
    let table = fs::read_to_string("/proc/swaps").unwrap_or_default();
    let device = |line: &str| {
        let mut fields = line.split_whitespace();
        let path = volume_name(fields.next()?);
        let mut sizes = fields.skip(1).map_while(|kb| Some(kb.parse::<u64>().ok()? << 10));
        Some(Device { path, bytes: sizes.next()?, used_bytes: sizes.next()? })
    };
    table.lines().filter_map(device).collect()
}

pub fn summary() -> Summary {
    let devices = devices();
    Summary {
        bytes: devices.iter().map(|device| device.bytes).sum(),
        used_bytes: devices.iter().map(|device| device.used_bytes).sum(),
        devices: devices.into_iter().map(|device| device.path).collect(),
        thin_fill: fill(),
    }
}

/// Returns a volume's name under `/dev/mapper`, or else `device` unchanged. Where udev runs, the
/// kernel lists a volume by a less telling name, such as `/dev/dm-4`.
fn volume_name(device: &str) -> String {
    let name = format!("/sys/block/{}/dm/name", device.trim_start_matches("/dev/"));
    fs::read_to_string(name).map_or(device.into(), |name| format!("/dev/mapper/{}", name.trim()))
}

/// Sets swap up, or grows it. Doing so again changes nothing.
pub fn start(disk: Option<&Path>, size: Option<u64>, wipe: bool) -> Result<()> {
    let ram = Counters::meminfo()?.get("MemTotal").next_multiple_of(GIB);
    let size = size.unwrap_or((ram * SIZE_PER_RAM).min(MAX_DEFAULT_SIZE));
    let limit = Limit::new(ram * MAX_SIZE_PER_RAM, "each terabyte of it takes 0.8G of RAM");
    limit.check_size("swap", size, 0)?;
    let (thin, rest): (Vec<_>, Vec<_>) = devices().into_iter().partition(Device::is_thin);
    let in_ram: Vec<_> = rest.into_iter().filter(Device::is_ram).collect();
    let growth = growth(size, thin.iter().chain(&in_ram));

    if let Some(path) = disk {
        let disk = disk::Disk::find(path)?;
        let contents = disk.inspect(wipe, thin::foreign_contents)?;
        ensure!(in_ram.is_empty(), CANNOT_MOVE);
        allow_writeback(true)?;
        thin::start(&disk, contents, &thin, growth)
    } else {
        ensure!(thin.is_empty(), CANNOT_MOVE);
        allow_writeback(false)?;
        ram::start(in_ram.len(), growth)
    }
}

fn growth<'a>(size: u64, present: impl IntoIterator<Item = &'a Device>) -> Option<u64> {
    let present: u64 = present.into_iter().map(|device| device.bytes).sum();
    Some(size.saturating_sub(present) / MIB * MIB).filter(|&more| more >= MIN_GROWTH)
}

/// Grows an embedded platform's swap, after its disk has been enlarged from outside.
pub fn grow_to(path: &Path, disk_bytes: u64, size: u64) -> Result<()> {
    let (disk, in_use) = (disk::Disk::find(path)?, devices());
    disk.wait_for_size(disk_bytes)?;
    thin::grow(&disk, &in_use, growth(size, &in_use))
}

/// Sets up an embedded platform's swap. Its disk is new and its only one, so this skips most of the
/// checks of [`start`], which would slow every run.
pub fn start_on_blank(path: &Path, size: u64) -> Result<()> {
    let disk = disk::Disk::find(path)?;
    ensure!(disk.is_blank()?, "{} is not blank", path.display());
    thin::create(&disk, size)
}

/// Sets whether pages may be written to the swap device, either from zswap or after zswap has
/// rejected them.
fn allow_writeback(allow: bool) -> Result<()> {
    fs::write(WRITEBACK, u8::from(allow).to_string())
        .with_context(|| format!("cannot set {WRITEBACK}"))
}

/// Lists the signatures on a device, such as those of file systems and partition tables.
fn signatures(device: &Path) -> Result<Vec<String>> {
    let types = call(Command::new("wipefs").args(["--noheadings", "--output=TYPE"]).arg(device))?;
    Ok(types.split_whitespace().map(String::from).collect())
}

/// Turns the first `bytes` of a device into swap that discards the pages it frees. Its priority
/// puts it before any swap of the machine's own.
fn swap_on(device: &str, bytes: u64) -> Result<()> {
    call(Command::new("mkswap").args([device, &(bytes >> 10).to_string()]))?;
    call(Command::new("swapon").args(["--discard=pages", "--priority=100", device])).map(drop)
}
