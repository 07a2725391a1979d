//! Waits for somebody to stop the target's QEMU, and tells how much target time that took.
//!
//! The RTC runs on the platform's time, so a jump in it marks the stop. Two reads of the TSC
//! enclose the two reads of the RTC that the jump lies between.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use zerosim_shared::tsc::{self, Rate};

use crate::report::metric;

const INDEX_PORT: u64 = 0x70;
const DATA_PORT: u64 = 0x71;
/// The shortest jump of the RTC that counts as a stop, in seconds. A busy platform may keep the
/// target waiting for less than this.
const SHORTEST_STOP: u8 = 4;

pub fn run() -> Result<()> {
    let ports = File::options().read(true).write(true).open("/dev/port");
    let ports = ports.context("cannot reach the RTC through /dev/port")?;
    let rate = Rate::measure();
    let (mut start, mut second) = (tsc::now(), rtc_second(&ports)?);
    metric("tsc_khz", rate.khz())?;
    loop {
        let (next_start, next_second) = (tsc::now(), rtc_second(&ports)?);
        let (end, jump) = (tsc::now(), (next_second + 60 - second) % 60);
        if jump >= SHORTEST_STOP {
            metric("stall_wall_s", jump)?;
            metric("stall_target_ns", rate.ns(end.saturating_sub(start)))?;
            return Ok(());
        }
        (start, second) = (next_start, next_second);
    }
}

/// Reads the RTC's seconds, which are in register 0 in BCD. It uses `/dev/port` because ioperm(2)
/// faults under QEMU's emulated SVM.
fn rtc_second(ports: &File) -> io::Result<u8> {
    let mut digits = [0];
    ports.write_all_at(&[0], INDEX_PORT)?;
    ports.read_exact_at(&mut digits, DATA_PORT)?;
    Ok(((digits[0] >> 4) * 10 + (digits[0] & 0xf)) % 60)
}
