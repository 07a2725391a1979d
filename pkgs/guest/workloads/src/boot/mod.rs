//! The `boot` workload: reports where the target's boot spent its time, by the kernel's own log.

mod log;
mod spans;

use anyhow::{Result, ensure};
use zerosim_shared::workload::Workload;

use self::log::Log;
use self::spans::Boot;
use crate::report::{Samples, metric};
use crate::target;

pub fn run() -> Result<()> {
    ensure!(target::is_here(), "boot writes to the kernel's log, so it needs a target");
    let log = Log::read()?;
    let boot = Boot::of(&log.lines)?;
    for (name, ns) in boot.spans() {
        metric(name, ns)?;
    }

    let mut samples = Samples::create("boot", "initcall,returned,duration_ns")?;
    let mut count = 0;
    for call in boot.initcalls() {
        let time_ns = call.end_ns.saturating_sub(log.lead_ns);
        samples
            .add(format_args!("{},{},{}", call.name, call.returned, call.duration_ns), time_ns)?;
        count += 1;
    }
    if count == 0 {
        let params = Workload::Boot.kernel_params();
        eprintln!("0sim-workload: the kernel logged no initcalls; it needs --append '{params}'");
    }
    samples.flush()?;
    metric("initcalls", count)
}
