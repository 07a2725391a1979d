//! Swap with no disk: a RAM disk that lends zswap its slots, and is never written.
//!
//! A page written there would cost as much as it frees, and a page written back from zswap a
//! hundred times more. So what does not compress stays where it is.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use zerosim_shared::size::Size;
use zerosim_sys::tool::call;

pub const DISKS: &str = "/dev/ram";

const POOL_LIMIT: &str = "/sys/module/zswap/parameters/max_pool_percent";
/// The most that zswap's pool may take, as a percentage of RAM. A full pool has nowhere to spill,
/// so this leaves room for one window and for the platform itself.
const POOL_PERCENT: &str = "50";

pub fn start(in_use: usize, growth: Option<u64>) -> Result<()> {
    fs::write(POOL_LIMIT, POOL_PERCENT).with_context(|| format!("cannot set {POOL_LIMIT}"))?;
    let Some(bytes) = growth else { return Ok(()) };
    if !Path::new("/sys/block/ram0").exists() {
        call(Command::new("modprobe").arg("brd"))?;
    }
    let sectors = fs::read_to_string(format!("/sys/block/ram{in_use}/size"))
        .context("no RAM disk is left to grow onto; a reboot applies the new size")?;
    let room = Size(sectors.trim().parse::<u64>()? * 512);
    ensure!(room.0 >= bytes, "a RAM disk has only {room}; the kernel needs a larger brd.rd_size=");
    let device = format!("{DISKS}{in_use}");
    if let Some(found) = super::signatures(device.as_ref())?.iter().find(|kind| *kind != "swap") {
        bail!("{device} holds {found}, and was left alone");
    }
    super::swap_on(&device, bytes)
}
