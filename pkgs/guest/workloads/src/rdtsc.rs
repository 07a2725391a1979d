//! Times pairs of TSC reads. With a CPUID between them, the gap shows what a VM exit costs the
//! target.

use std::arch::x86_64::__cpuid;
use std::hint::black_box;

use anyhow::Result;
use zerosim_shared::tsc::{self, Rate};
use zerosim_shared::workload::Across;

use crate::clock::Anchor;
use crate::report::{self, Samples, metric};

/// Samples are taken in bursts of this many, and written out between bursts.
const BURST: usize = 1 << 16;

pub fn run(samples: u32, across: Across) -> Result<()> {
    let mut csv = Samples::create("rdtsc", "tsc,gap_cycles")?;
    let rate = Rate::measure();
    let mut gaps = report::histogram();
    let mut pairs = vec![(1, 1); BURST];
    let (mut last, mut steps_back) = (0, 0);

    for start in (0..samples as usize).step_by(BURST) {
        let pairs = &mut pairs[..BURST.min(samples as usize - start)];
        let anchor = Anchor::new(rate);
        match across {
            Across::Nothing => sample(pairs, || {}),
            Across::Cpuid => sample(pairs, cpuid),
        }
        for &(before, after) in &*pairs {
            steps_back += u64::from(before < last) + u64::from(after < before);
            last = after;
            gaps.saturating_record(after.saturating_sub(before));
            let gap = after.wrapping_sub(before) as i64;
            csv.add(format_args!("{before},{gap}"), anchor.ns_at(after))?;
        }
    }
    csv.flush()?;
    metric("samples", samples)?;
    metric("tsc_khz", rate.khz())?;
    metric("steps_back", steps_back)?;
    report::percentiles("gap_cycles", &gaps)
}

#[allow(unused_unsafe, reason = "safe only in Rust versions later than our oldest")]
fn cpuid() {
    // SAFETY: every x86-64 processor has CPUID.
    black_box(unsafe { __cpuid(0) }.eax);
}

fn sample(pairs: &mut [(u64, u64)], between: impl Fn()) {
    for pair in pairs {
        let before = tsc::now();
        between();
        *pair = (before, tsc::now());
    }
}
