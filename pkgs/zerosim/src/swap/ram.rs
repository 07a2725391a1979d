//! Swap with no disk: a RAM disk that lends zswap its slots, and is never written.
//!
//! A page written there would cost as much as it frees, and a page written back from zswap a
//! hundred times more. So what does not compress stays where it is.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use zerosim_shared::size::Size;

use crate::tool::call;

pub const DISKS: &str = "/dev/ram";

const SETTINGS: [(&str, &str); 2] = [
    ("/sys/fs/cgroup/memory.zswap.writeback", "0"),
    // A full pool has nowhere to spill. With zswap's metadata, this leaves room for one window.
    ("/sys/module/zswap/parameters/max_pool_percent", "35"),
];

pub fn start(in_use: usize, growth: Option<u64>) -> Result<()> {
    for (path, value) in SETTINGS {
        fs::write(path, value).with_context(|| format!("cannot set {path}"))?;
    }
    let Some(bytes) = growth else { return Ok(()) };
    if !Path::new("/sys/block/ram0").exists() {
        call(Command::new("modprobe").arg("brd"))?;
    }
    let sectors = fs::read_to_string(format!("/sys/block/ram{in_use}/size"))
        .context("no RAM disk is left to grow onto; a reboot applies the new size")?;
    let room = Size(sectors.trim().parse::<u64>()? * 512);
    ensure!(room.0 >= bytes, "a RAM disk has only {room}; the kernel needs a larger brd.rd_size=");
    super::swap_on(&format!("{DISKS}{in_use}"), bytes)
}
