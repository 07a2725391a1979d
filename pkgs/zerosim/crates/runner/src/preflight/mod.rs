//! Turns a spec into settings, or refuses it. This starts nothing, and is quick unless it has to
//! put a kernel's modules in the cache.

mod anywhere;
mod error;
mod job;
mod policies;
mod slow;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zerosim_model::clock::DEFAULT_DRIFT;
use zerosim_model::limits::{self, Limit};
use zerosim_model::profile::DEFAULT_INTERVAL;
use zerosim_model::settings::{Clock, Engine, Idle, Kernel, Platform, Target};
use zerosim_model::spec::{CpuFeature, DEFAULT_PLATFORM, EngineChoice, RunSpec};
use zerosim_platform::qemu_args::{INNER_SUBNET, OUTER_SUBNET};
use zerosim_shared::agent::{Job, Setup};
use zerosim_shared::monitor::Monitor;
use zerosim_shared::size::{GIB, MIB, Size};
use zerosim_sys::files;
use zerosim_sys::install::Install;
use zerosim_sys::machine::Machine;

use self::anywhere::append;
pub use self::anywhere::{Capacity, check_anywhere, check_fit, check_options};
pub use self::error::{PreflightError, SpecError};
use crate::checkpoint::{Checkpoint, Draft};
use crate::engine::{self, HUGE_PAGE, TARGET_PER_SWAP};
use crate::kernel::{self, Devices};
use crate::lasting::Lasting;
use crate::trial;

pub struct Settings {
    pub target: Target,
    pub platform: Platform,
    pub agent: PathBuf,
    pub setup: Setup,
    pub job: Job,
    pub warnings: Vec<String>,
    pub from: Option<Arc<Checkpoint>>,
    /// The `.config` of the target's kernel, if that can be found.
    pub kernel_config: Option<String>,
}

/// A spec with `--from` must have been through [`crate::checkpoint::adopt`].
pub fn check(
    spec: &RunSpec,
    machine: &Machine,
    install: &Install,
) -> Result<Settings, PreflightError> {
    let memory = spec.memory.0.next_multiple_of(HUGE_PAGE);
    let mut platform = if spec.ground_truth {
        engine::ground_truth(machine, memory, spec.cpus)?
    } else {
        let platform = choose_platform(spec, machine, install, memory)?;
        limits::target_memory(&platform).check_size("a target", memory, limits::MIN_TARGET)?;
        platform
    };
    if platform.swap.is_none() {
        check_host(spec, machine, memory)?;
    }
    check_anywhere(spec)?;
    if let Some(pin) = &spec.pin {
        if platform.engine != Engine::Host {
            return Err(PreflightError::PinEmbedded(platform.engine));
        }
        if let Some(&cpu) = pin.0.difference(&machine.online.0).next() {
            return Err(PreflightError::PinOffline { cpu, online: machine.online.clone() });
        }
    }

    let window = spec.window.map_or(platform.memory / 5, |size| size.0);
    let limit = Limit::new(platform.memory, "it is part of the platform's RAM");
    limit.check_size("a window", window, 0)?;

    spec.save.as_deref().map_or(Ok(()), Draft::check)?;
    let from = spec.from.as_deref().map(Checkpoint::open).transpose()?.map(Arc::new);
    from.iter().try_for_each(|from| from.check(&platform, machine))?;

    let (slow_memory, notes) = slow::memory(spec, platform.engine)?;
    let tier = slow_memory.as_ref().and_then(|slow| slow.tier.as_ref());
    let mut pin = tier.map(|tier| tier.cpus.clone()).or(spec.pin.clone());
    if platform.engine == Engine::Host {
        let cores = platform.cores.insert((machine.cores)(pin.as_ref()));
        pin = pin.or(cores.confined_to.clone());
    }

    let guest = install.guest()?;
    let subnet = if platform.swap.is_some() { INNER_SUBNET } else { OUTER_SUBNET };
    let target = Target {
        name: spec.name.clone().unwrap_or(format!("run-{}", std::process::id())),
        memory,
        cpus: spec.cpus,
        nodes: spec.nodes,
        pin,
        address_bits: Some(platform.target_address_bits()).filter(|&b| b > platform.address_bits),
        shadow_tables: limits::shadow_tables(&platform),
        kernel: kernel(spec, install, "".as_ref())?,
        boots_quietly: boots_quietly(spec),
        append: append(spec).trim().into(),
        scratch_disk: spec.scratch_disk.map(|size| size.0.next_multiple_of(MIB)),
        slow_disk: spec.slow_disk,
        slow_memory,
        subnet: spec.network.then_some(subnet),
        cpu_features: spec.cpu_features.iter().map(CpuFeature::for_qemu).collect(),
        clock: if spec.ground_truth { Clock::Host } else { spec.clock },
        drift: spec.drift.unwrap_or(DEFAULT_DRIFT),
        has_loose_clock: spec.loose_clock && spec.cpus > 1,
        orders_reads: spec.orders_reads(),
        idle: spec.idle,
        sampling: spec.profile.then(|| spec.profile_interval.unwrap_or(DEFAULT_INTERVAL)),
        credit_cycles: spec.credit.unwrap_or(0),
        tsc_khz: platform.tsc_khz,
        window,
        ground_truth: spec.ground_truth,
        stall: spec.stall,
        restored: from.as_ref().map(|from| from.manifest.hardware.clone()),
    };
    let kernel_config = match &from {
        Some(from) => from.manifest.origin.kernel_config.clone(),
        None => kernel_config(spec, &target.kernel)?,
    };
    let warnings = [warnings(spec, machine, &platform), notes].concat();
    let setup = Setup {
        guest_dir: guest.into(),
        modules_dir: target.kernel.modules_dir.clone(),
        shares: shares(&spec.share)?,
        subnet: target.subnet,
        skips_idle: target.idle == Idle::Skip,
        boots_quietly: target.boots_quietly,
        monitors: monitors(&spec.monitor),
        umask: files::umask(),
        time_of_day: Default::default(),
        is_unprivileged: !rustix::process::geteuid().is_root(),
        parks: spec.save.is_some(),
        is_profiled: spec.profile,
    };
    tracing::debug!(?target, ?platform, "checked the run");
    let (agent, mut job) = (install.agent()?, job::of(spec, &target)?);
    let manifest = from.as_ref().map(|from| &from.manifest);
    let is_running = manifest.is_some_and(|saved| saved.is_running && !saved.origin.idles);
    if is_running && spec.command.is_empty() && spec.workload.is_none() {
        job.argv.clear();
    }
    Ok(Settings { warnings, agent, setup, job, target, platform, from, kernel_config })
}

/// Inspects the kernel that `spec` names or restores, or else the stock one. A relative path starts from
/// `folder`.
pub fn kernel(spec: &RunSpec, install: &Install, folder: &Path) -> Result<Kernel, PreflightError> {
    if let Some(from) = &spec.from {
        return Ok(Checkpoint::open(&folder.join(from))?.kernel());
    }
    let path = spec.kernel.clone().map_or_else(|| install.stock_kernel(), Ok)?;
    let devices = Devices { disk: spec.scratch_disk.is_some(), network: spec.network };
    kernel::inspect(&folder.join(&path), &install.guest()?, devices)
        .map_err(|error| PreflightError::Kernel(path, error))
}

/// Returns a kernel's configuration, or refuses a machine that it would use only a part of.
fn kernel_config(spec: &RunSpec, kernel: &Kernel) -> Result<Option<String>, PreflightError> {
    let Some(config) = kernel::configuration(kernel, spec.kernel.is_none()) else {
        return Ok(None);
    };
    if let Some(most) = config.max_cpus() {
        let reason = "the target's kernel would use no more than its CONFIG_NR_CPUS";
        Limit::new(most, reason).check_count("vCPUs", spec.cpus)?;
    }
    let reason = "the target's kernel needs CONFIG_NUMA, with a CONFIG_NODES_SHIFT for so many";
    Limit::new(config.max_nodes(), reason).check_count("nodes", spec.nodes)?;
    Ok(Some(config.0))
}

/// Keeps one monitor for each source: the last that was asked for.
fn monitors(asked: &[Monitor]) -> Vec<Monitor> {
    let by_name: BTreeMap<_, _> = asked.iter().map(|one| (one.source.name(), *one)).collect();
    by_name.into_values().collect()
}

/// Whether to keep the boot log off the console. That is done only for the stock kernel, since the
/// user's own may hang as it boots, and only if `--append` does not set up the console's logging.
fn boots_quietly(spec: &RunSpec) -> bool {
    let sets_console = |word: &str| {
        let name = word.split('=').next().unwrap_or(word);
        ["quiet", "debug", "loglevel", "ignore_loglevel", "panic_print"].contains(&name)
    };
    spec.kernel.is_none()
        && !spec.append.iter().flat_map(|a| a.split_whitespace()).any(sets_console)
}

fn choose_platform(
    spec: &RunSpec,
    machine: &Machine,
    install: &Install,
    memory: u64,
) -> Result<Platform, PreflightError> {
    let own = || engine::for_target(&spec.platform, machine, memory, spec.cpus);
    let name = match &spec.lasting {
        Some(name) => name,
        None if spec.detach && own()?.swap.is_some() => DEFAULT_PLATFORM,
        None => return Ok(own()?),
    };
    Ok(Lasting::named(name)?.platform(&spec.platform, machine, install, memory)?)
}

/// Makes the checks that matter only when there is no embedded platform. An embedded one brings a
/// recent QEMU.
fn check_host(spec: &RunSpec, machine: &Machine, memory: u64) -> Result<(), PreflightError> {
    if let Some(room) = machine.commit_room {
        limits::by_commit(room).check_size("a target", memory, 0)?;
    }
    let is_large = memory > limits::ANY_QEMU_MEMORY || spec.cpus > limits::ANY_QEMU_CPUS;
    if let Some(version) = is_large.then(machine.qemu).flatten() {
        limits::memory_of_qemu(version).map_or(Ok(()), |l| l.check_size("a target", memory, 0))?;
        limits::cpus_of_qemu(version).map_or(Ok(()), |l| l.check_count("vCPUs", spec.cpus))?;
    }
    Ok(())
}

/// Checks the folders to share, and returns their real paths.
fn shares(folders: &[PathBuf]) -> Result<Vec<OsString>, PreflightError> {
    let real = |folder: &PathBuf| {
        let real = folder.canonicalize()?;
        let is_own = ["/dev", "/proc", "/sys", "/run/0sim"].iter().any(|own| real.starts_with(own));
        if real.parent().is_none() {
            return Err(io::Error::other("a target cannot write everywhere; share a folder in it"));
        }
        if is_own {
            return Err(io::Error::other("a target has its own; share a folder elsewhere"));
        }
        real.read_dir().map(|_| real)
    };
    let checked =
        |folder| real(folder).map_err(|error| PreflightError::Share(folder.clone(), error));
    let folders: BTreeSet<PathBuf> = folders.iter().map(checked).collect::<Result<_, _>>()?;
    // One inside another would be a second file system, with no links or renames between the two.
    let is_top = |folder: &&PathBuf| !folder.ancestors().skip(1).any(|up| folders.contains(up));
    Ok(folders.iter().filter(is_top).map(Into::into).collect())
}

fn warnings(spec: &RunSpec, machine: &Machine, platform: &Platform) -> Vec<String> {
    let mut warnings = Vec::new();
    match platform.engine {
        Engine::Host => {}
        Engine::Kvm => warnings.push("nested KVM: times include the outer machine's exits".into()),
        Engine::Tcg => warnings.push("emulated: times are not those of real hardware".into()),
        Engine::Exact => warnings.push("emulated: a nanosecond is one instruction".into()),
    }
    if spec.clock == Clock::Host {
        warnings.push("--clock host: the target's times include the platform's work".into());
    }
    if platform.shadow_paging && platform.swap.is_some() {
        warnings.push("shadow paging: the target's changes to its page tables are exits".into());
    }
    if spec.platform.engine == EngineChoice::Auto && platform.engine.is_emulated() {
        let failure = machine.kvm_trial.as_ref().and_then(|outcome| outcome.as_ref().err());
        warnings.extend(failure.filter(|_| !spec.ground_truth).map(|why| trial::explain(why)));
    }
    let memory = spec.memory.0;
    if memory % HUGE_PAGE != 0 {
        warnings.push("the target's size was rounded up to a multiple of 2M".into());
    }
    if memory > 64 * GIB && memory % (2 * GIB) != 0 {
        let size = Size(memory);
        warnings.push(format!("{size} is not a multiple of 2G, so Linux boots it more slowly"));
    }
    let needed = memory / TARGET_PER_SWAP;
    if platform.engine == Engine::Host && (1..needed - needed / 16).contains(&machine.swap) {
        let (swap, needed) = (Size(machine.swap), Size(needed));
        warnings
            .push(format!("the platform has {swap} of swap, and this target may need {needed}"));
    }
    warnings
}
