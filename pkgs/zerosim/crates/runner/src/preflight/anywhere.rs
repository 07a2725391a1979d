//! The checks that do not depend on the machine, and so can be made of a file for another one.

use std::collections::HashSet;

use zerosim_model::limits::{self, Limit, LimitError};
use zerosim_model::settings::{Clock, Idle};
use zerosim_model::spec::RunSpec;
use zerosim_platform::qemu_args::numa;
use zerosim_shared::size::{MIB, Size};

use super::error::SpecError;
use super::{policies, slow};

/// Refuses what no platform could do.
pub fn check_anywhere(spec: &RunSpec) -> Result<(), SpecError> {
    check_options(spec)?;
    check_fit(spec, Capacity::of(spec))?;
    policies::check_files(spec)?;
    slow::check_quartz(spec)
}

/// Makes those checks of [`check_anywhere`] that need neither a file nor the target's size.
pub fn check_options(spec: &RunSpec) -> Result<(), SpecError> {
    if spec.cpus == 0 {
        return Err(LimitError::None("vCPU").into());
    }
    limits::target_cpus().check_count("vCPUs", spec.cpus)?;
    if spec.clock == Clock::Host && spec.drift.is_some() {
        return Err(SpecError::NeedsVirtualClock("a bound on drift"));
    }
    if spec.clock == Clock::Host && spec.profile {
        return Err(SpecError::NeedsVirtualClock("--profile"));
    }
    if spec.clock == Clock::Host && spec.loose_clock {
        return Err(SpecError::NeedsVirtualClock("--loose-clock"));
    }
    if spec.clock == Clock::Host && spec.idle == Idle::Skip {
        return Err(SpecError::NeedsVirtualClock("skipping idle time"));
    }
    if spec.orders_reads()
        && spec.cpu_features.iter().any(|feature| feature.to_string() == "+waitpkg")
    {
        return Err(SpecError::TimedWaits);
    }
    let limit = Limit::new(limits::MAX_SHARES, "each takes a thread in the target");
    limit.check_count("shares", spec.share.len() as u32)?;
    let mut ports = HashSet::new();
    if let Some(forward) = spec.forward.iter().find(|forward| !ports.insert(forward.host_port)) {
        return Err(SpecError::ForwardedTwice(forward.host_port));
    }
    slow::check_clock(spec)?;
    if let Some(Size(size)) = spec.scratch_disk {
        let limit = Limit::new(limits::MAX_SCRATCH_DISK, "a file on ext4 holds under 16T");
        limit.check_size("a scratch disk", size, MIB)?;
    }
    if let Some(pin) = &spec.pin {
        let limit = Limit::new(pin.0.len() as u64, "--pin has no more CPUs");
        limit.check_count("vCPUs", spec.cpus)?;
    }
    if let Some(Size(asked)) = spec.window.filter(|size| (1..limits::MIN_WINDOW).contains(&size.0))
    {
        return Err(
            LimitError::TooSmall { what: "a window", asked, least: limits::MIN_WINDOW }.into()
        );
    }
    if !spec.has_zbit() && (spec.save.is_some() || spec.from.is_some()) {
        return Err(SpecError::CheckpointWithoutZbit);
    }
    match append(spec).len() {
        length if length > limits::MAX_APPEND => Err(SpecError::AppendTooLong(length)),
        _ => Ok(()),
    }
}

/// What is known of the target that a run has to fit.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub(super) memory: Option<u64>,
    pub(super) may_have_disk: bool,
}

impl Capacity {
    /// That of a checkpoint, until [`crate::checkpoint::adopt`] has read it.
    pub const UNKNOWN: Self = Self { memory: None, may_have_disk: true };

    pub fn of(spec: &RunSpec) -> Self {
        Self { memory: Some(spec.memory.0), may_have_disk: spec.scratch_disk.is_some() }
    }

    pub(super) fn most_memory(self) -> u64 {
        self.memory.unwrap_or(u64::MAX)
    }
}

/// Refuses what cannot fit the target's RAM and disk.
pub fn check_fit(spec: &RunSpec, capacity: Capacity) -> Result<(), SpecError> {
    check_nodes(spec.nodes, capacity, spec.cpus)?;
    slow::check_tier(spec, capacity)?;
    policies::check_fit(spec, capacity)?;
    let size = spec.workload.as_ref().and_then(|(_, workload)| workload.size());
    match size.zip(capacity.memory) {
        Some((size, memory)) if size.0 >= memory => {
            Err(SpecError::WorkloadTooLarge(size, Size(memory)))
        }
        _ => Ok(()),
    }
}

fn check_nodes(nodes: u32, capacity: Capacity, cpus: u32) -> Result<(), SpecError> {
    if nodes == 0 {
        return Err(LimitError::None("node").into());
    }
    Limit::new(128, "QEMU has no more").check_count("nodes", nodes)?;
    if let Some(memory) = capacity.memory.filter(|_| nodes > 1) {
        let reason = format!("each needs {}", Size(limits::MIN_NODE));
        Limit::new(memory / limits::MIN_NODE, reason).check_count("nodes", nodes)?;
        let reason = format!("it has {nodes} nodes, and one holds {}", Size(numa::capacity(1)));
        Limit::new(numa::capacity(nodes), reason).check_size("a target", memory, 0)?;
    }
    if cpus % nodes.min(cpus) != 0 {
        return Err(SpecError::UnevenNodes { cpus, nodes });
    }
    Ok(())
}

/// What a run adds to its kernel's command line. The user's part comes last, and so wins.
pub fn append(spec: &RunSpec) -> String {
    let needed = spec.workload.as_ref().map_or("", |(_, workload)| workload.kernel_params());
    format!("{needed} {}", spec.append.join(" ")).trim_start().into()
}
