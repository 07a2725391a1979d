//! The time-stamp counter, and its rate as the kernel knows it.

use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::time::{Duration, Instant};

/// Reads the counter once all earlier instructions have finished.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

#[derive(Clone, Copy)]
pub struct Rate {
    cycles_per_ns: f64,
}

impl Rate {
    /// The kernel's clock runs on the TSC, so comparing the two gives the TSC's nominal rate,
    /// whatever the speed of the core.
    pub fn measure() -> Self {
        let (first_cycles, first) = reading();
        std::thread::sleep(Duration::from_millis(50));
        let (last_cycles, last) = reading();
        Self {
            cycles_per_ns: (last_cycles - first_cycles) as f64 / (last - first).as_nanos() as f64,
        }
    }

    pub fn khz(self) -> u64 {
        (self.cycles_per_ns * 1e6).round() as u64
    }

    pub fn ns(self, cycles: u64) -> u64 {
        (cycles as f64 / self.cycles_per_ns).round() as u64
    }
}

/// Both clocks at one moment: the least interrupted of a few tries.
fn reading() -> (u64, Instant) {
    let tries = [(); 16].map(|()| (now(), Instant::now(), now()));
    let (before, instant, _) = tries
        .into_iter()
        .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
        .expect("there are 16");
    (before, instant)
}
