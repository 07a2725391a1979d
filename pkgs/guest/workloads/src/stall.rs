//! Waits for somebody to stop the target's QEMU, and tells how much target time that took.
//!
//! The RTC runs on the platform's time, so a jump in it marks the stop. Two reads of the TSC
//! enclose the two reads of the RTC that the jump lies between.

use std::arch::asm;
use std::io;

use anyhow::{Context, Result};
use zerosim_shared::tsc::{self, Rate};

use crate::report::metric;

const INDEX_PORT: u16 = 0x70;
const DATA_PORT: u16 = 0x71;
/// In seconds. A busy platform may keep the target waiting for less than this.
const SHORTEST_STOP: u8 = 4;

pub fn run() -> Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::ioperm(INDEX_PORT.into(), 2, 1) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot reach the RTC");
    }
    let rate = Rate::measure();
    let (mut start, mut second) = (tsc::now(), rtc_second());
    metric("tsc_khz", rate.khz());
    loop {
        let (next_start, next_second) = (tsc::now(), rtc_second());
        let (end, jump) = (tsc::now(), (next_second + 60 - second) % 60);
        if jump >= SHORTEST_STOP {
            metric("stall_wall_s", jump);
            metric("stall_target_ns", rate.ns(end.saturating_sub(start)));
            return Ok(());
        }
        (start, second) = (next_start, next_second);
    }
}

/// Register 0 has it, in BCD.
fn rtc_second() -> u8 {
    let digits: u8;
    // SAFETY: `run` has been given both ports, and using them touches no memory.
    unsafe {
        asm!("out dx, al", in("dx") INDEX_PORT, in("al") 0u8, options(nomem, nostack));
        asm!("in al, dx", in("dx") DATA_PORT, out("al") digits, options(nomem, nostack));
    }
    ((digits >> 4) * 10 + (digits & 0xf)) % 60
}
