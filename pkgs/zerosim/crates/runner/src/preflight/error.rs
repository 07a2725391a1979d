//! The reasons for which a run is refused before anything is started.

use std::io;
use std::path::PathBuf;

use zerosim_model::limits::{LimitError, MAX_APPEND};
use zerosim_model::settings::Engine;
use zerosim_shared::size::Size;
use zerosim_sys::cpus::Cpus;
use zerosim_sys::files::BadFile;
use zerosim_sys::install::InstallError;

use crate::engine::EngineError;
use crate::kernel::KernelError;
use crate::lasting::LastingError;

/// Why a spec cannot work on any machine.
#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    File(#[from] BadFile),
    #[error("{0} needs the virtual clock, and the host's has been chosen")]
    NeedsVirtualClock(&'static str),
    #[error("{cpus} vCPUs cannot be divided evenly among {nodes} nodes")]
    UnevenNodes { cpus: u32, nodes: u32 },
    #[error("--append has {0} bytes, and the kernel's command line has room for {MAX_APPEND}")]
    AppendTooLong(usize),
    #[error("+waitpkg cannot work with several vCPUs, unless you give --loose-clock")]
    TimedWaits,
    #[error("--forward has port {0} of this machine twice")]
    ForwardedTwice(u16),
    #[error("--extmem: {0:#}")]
    ExtMem(anyhow::Error),
    #[error("--memory-limit needs a target that was saved with --scratch-disk")]
    LimitWithoutDisk,
    #[error(
        "a workload of {0} cannot work in a target of {1}; leave its size out to fill the target"
    )]
    WorkloadTooLarge(Size, Size),
    #[error("slow memory cannot work: a tier is a node itself; leave --nodes out")]
    TierWithNodes,
    #[error("a checkpoint needs zbit, which --window 0M turns off")]
    CheckpointWithoutZbit,
}

/// Why a spec cannot work on this machine.
#[derive(Debug, thiserror::Error)]
pub enum PreflightError {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    File(#[from] BadFile),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Lasting(#[from] LastingError),
    #[error("--kernel {}: {}", .0.display(), .1)]
    Kernel(PathBuf, KernelError),
    #[error("--share {}: {}", .0.display(), .1)]
    Share(PathBuf, io::Error),
    #[error("--pin is for the host engine, and this is {0}")]
    PinEmbedded(Engine),
    #[error("--pin has CPU {cpu}, and those online are {online}")]
    PinOffline { cpu: usize, online: Cpus },
    #[error("slow memory cannot work: {0:#}")]
    SlowMemory(anyhow::Error),
    #[error("cannot tell the working directory: {0}")]
    NoCwd(io::Error),
}
