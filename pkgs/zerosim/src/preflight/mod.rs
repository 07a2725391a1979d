//! Turns arguments into settings, or refuses them. It starts nothing, and is quick unless it has
//! to put a kernel's modules in the cache.

pub mod platform;
mod policies;
mod slow;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use zerosim_shared::agent::{GUEST_DIR, Job, Setup};
use zerosim_shared::monitor::Monitor;
use zerosim_shared::size::{GIB, MIB, Size};

use crate::cli::{EngineChoice, RunArgs};
use crate::clock::device::DEFAULT_DRIFT;
use crate::install::Install;
use crate::kernel::{Devices, Kernel};
use crate::lasting::{self, Lasting};
use crate::limits::{self, Limit, Refusal};
use crate::machine::Machine;
use crate::plan::{INNER_SUBNET, OUTER_SUBNET, numa};
use crate::settings::{Clock, Engine, Idle, Platform, Target};
use crate::{files, trial};

const HUGE_PAGE: u64 = 2 * MIB;
/// A target's `struct page` array is a 64th of it, and its page tables and data come on top.
const TARGET_PER_SWAP: u64 = 16;

pub struct Settings {
    pub target: Target,
    pub platform: Platform,
    pub setup: Setup,
    pub job: Job,
    pub warnings: Vec<String>,
}

pub fn check(args: &RunArgs, machine: &Machine, install: &Install) -> Result<Settings, Refusal> {
    let memory = args.memory.0.next_multiple_of(HUGE_PAGE);
    let mut platform = if args.ground_truth {
        platform::ground_truth(machine, memory, args.cpus)?
    } else {
        let platform = choose_platform(args, machine, install, memory)?;
        limits::target_memory(&platform).check_size("a target", memory, limits::MIN_TARGET)?;
        platform
    };
    if platform.swap.is_none() {
        check_host(args, machine, memory)?;
    }
    check_anywhere(args)?;
    if let Some(pin) = &args.pin {
        if platform.engine != Engine::Host {
            return Err(Refusal::PinEmbedded(platform.engine));
        }
        if let Some(&cpu) = pin.0.difference(&machine.online.0).next() {
            return Err(Refusal::PinOffline { cpu, online: machine.online.clone() });
        }
    }

    let window = args.window.map_or(platform.memory / 5, |size| size.0);
    let limit = Limit::new(platform.memory, "it is part of the platform's RAM");
    limit.check_size("a window", window, 0)?;

    let (slow_memory, notes) = slow::memory(args, platform.engine)?;
    let tier = slow_memory.as_ref().and_then(|slow| slow.tier.as_ref());
    let mut pin = tier.map(|tier| tier.cpus.clone()).or(args.pin.clone());
    if platform.engine == Engine::Host {
        let cores = platform.cores.insert((machine.cores)(pin.as_ref()));
        pin = pin.or(cores.confined_to.clone());
    }

    let guest = install.guest()?;
    let subnet = if platform.swap.is_some() { INNER_SUBNET } else { OUTER_SUBNET };
    let target = Target {
        name: args.name.clone().unwrap_or(format!("run-{}", std::process::id())),
        memory,
        cpus: args.cpus,
        nodes: args.nodes,
        pin,
        address_bits: Some(platform.target_address_bits()).filter(|&b| b > platform.address_bits),
        shadow_tables: limits::shadow_tables(&platform),
        kernel: kernel(args, install, "".as_ref())?,
        boots_quietly: boots_quietly(args),
        agent: install.agent()?.into(),
        append: append(args).trim().into(),
        scratch_disk: args.scratch_disk.map(|size| size.0.next_multiple_of(MIB)),
        slow_disk: args.slow_disk,
        slow_memory,
        shares: shares(&args.share)?,
        subnet: args.network.then_some(subnet),
        cpu_features: args.cpu_features.clone(),
        clock: if args.ground_truth { Clock::Host } else { args.clock },
        drift: args.drift.unwrap_or(DEFAULT_DRIFT),
        has_loose_clock: args.loose_clock && args.cpus > 1,
        idle: args.idle,
        credit_cycles: args.credit.unwrap_or(0),
        tsc_khz: platform.tsc_khz,
        window,
        ground_truth: args.ground_truth,
        stall: args.stall,
    };
    let warnings = [warnings(args, machine, &platform), notes].concat();
    let setup = Setup {
        guest_dir: guest.into(),
        modules_dir: target.kernel.modules_dir.clone(),
        shares: target.shares.clone(),
        subnet: target.subnet,
        skips_idle: target.idle == Idle::Skip,
        boots_quietly: target.boots_quietly,
        monitors: monitors(&args.monitor),
        umask: files::umask(),
    };
    Ok(Settings { warnings, setup, job: job(args, &target)?, target, platform })
}

/// A relative path starts from `folder`.
pub fn kernel(args: &RunArgs, install: &Install, folder: &Path) -> Result<Kernel, Refusal> {
    let path = args.kernel.clone().map_or_else(|| install.stock_kernel(), Ok)?;
    let devices = Devices { disk: args.scratch_disk.is_some(), network: args.network };
    Kernel::inspect(&folder.join(&path), &install.guest()?, devices)
        .map_err(|error| Refusal::Kernel(path, error))
}

/// The user's come last, and so win.
fn append(args: &RunArgs) -> String {
    let needed = args.workload.as_ref().map_or("", |(_, workload)| workload.kernel_params());
    format!("{needed} {}", args.append.join(" ")).trim_start().into()
}

/// The last of each source counts.
fn monitors(asked: &[Monitor]) -> Vec<Monitor> {
    let by_name: BTreeMap<_, _> = asked.iter().map(|one| (one.source.name(), *one)).collect();
    by_name.into_values().collect()
}

/// A kernel of the user's own may hang as it boots, and then its console has to show where.
fn boots_quietly(args: &RunArgs) -> bool {
    let sets_console = |word: &str| {
        let name = word.split('=').next().unwrap_or(word);
        ["quiet", "debug", "loglevel", "ignore_loglevel", "panic_print"].contains(&name)
    };
    args.kernel.is_none()
        && !args.append.iter().flat_map(|a| a.split_whitespace()).any(sets_console)
}

fn choose_platform(
    args: &RunArgs,
    machine: &Machine,
    install: &Install,
    memory: u64,
) -> Result<Platform, Refusal> {
    let own = || platform::for_target(&args.platform, machine, memory, args.cpus);
    let name = match &args.lasting {
        Some(name) => name,
        None if args.detach && own()?.swap.is_some() => lasting::DEFAULT_NAME,
        None => return own(),
    };
    Lasting::named(name)?.platform(&args.platform, machine, install, memory)
}

/// Refuses what no platform could do.
pub fn check_anywhere(args: &RunArgs) -> Result<(), Refusal> {
    if args.cpus == 0 {
        return Err(Refusal::None("vCPU"));
    }
    limits::target_cpus().check_count("vCPUs", args.cpus)?;
    if args.clock == Clock::Host && args.drift.is_some() {
        return Err(Refusal::NeedsVirtualClock("a bound on drift"));
    }
    if args.clock == Clock::Host && args.loose_clock {
        return Err(Refusal::NeedsVirtualClock("--loose-clock"));
    }
    if args.clock == Clock::Host && args.idle == Idle::Skip {
        return Err(Refusal::NeedsVirtualClock("skipping idle time"));
    }
    check_nodes(args.nodes, args.memory.0, args.cpus)?;
    slow::check_anywhere(args)?;
    policies::check(args)?;
    if let Some(Size(size)) = args.scratch_disk {
        let limit = Limit::new(limits::MAX_SCRATCH_DISK, "a file on ext4 holds under 16T");
        limit.check_size("a scratch disk", size, MIB)?;
    }
    if let Some(pin) = &args.pin {
        let limit = Limit::new(pin.0.len() as u64, "--pin has no more CPUs");
        limit.check_count("vCPUs", args.cpus)?;
    }
    if let Some(Size(asked)) = args.window.filter(|size| (1..limits::MIN_WINDOW).contains(&size.0))
    {
        return Err(Refusal::TooSmall { what: "a window", asked, least: limits::MIN_WINDOW });
    }
    if let Some(size) = args.workload.as_ref().and_then(|(_, workload)| workload.size()) {
        let limit =
            Limit::new(args.memory.0.next_multiple_of(HUGE_PAGE), "the target has no more RAM");
        limit.check_size("a workload", size.0, 0)?;
    }
    match append(args).len() {
        length if length > limits::MAX_APPEND => Err(Refusal::AppendTooLong(length)),
        _ => Ok(()),
    }
}

fn check_nodes(nodes: u32, memory: u64, cpus: u32) -> Result<(), Refusal> {
    if nodes == 0 {
        return Err(Refusal::None("node"));
    }
    Limit::new(128, "QEMU has no more").check_count("nodes", nodes)?;
    let limit =
        Limit::new(memory / limits::MIN_NODE, format!("each needs {}", Size(limits::MIN_NODE)));
    if nodes > 1 {
        limit.check_count("nodes", nodes)?;
        let reason = format!("it has {nodes} nodes, and one holds {}", Size(numa::capacity(1)));
        Limit::new(numa::capacity(nodes), reason).check_size("a target", memory, 0)?;
    }
    if cpus % nodes.min(cpus) != 0 {
        return Err(Refusal::UnevenNodes { cpus, nodes });
    }
    Ok(())
}

/// What only a machine that is its own platform can lack. An embedded one brings a recent QEMU.
fn check_host(args: &RunArgs, machine: &Machine, memory: u64) -> Result<(), Refusal> {
    if let Some(room) = machine.commit_room {
        limits::by_commit(room).check_size("a target", memory, 0)?;
    }
    let is_large = memory > limits::ANY_QEMU_MEMORY || args.cpus > limits::ANY_QEMU_CPUS;
    if let Some(version) = is_large.then(machine.qemu).flatten() {
        limits::memory_of_qemu(version).map_or(Ok(()), |l| l.check_size("a target", memory, 0))?;
        limits::cpus_of_qemu(version).map_or(Ok(()), |l| l.check_count("vCPUs", args.cpus))?;
    }
    if machine.is_appliance && !args.share.is_empty() && rustix::process::geteuid().is_root() {
        return Err(Refusal::ShareAsRoot);
    }
    Ok(())
}

/// Real paths, each before those inside it.
fn shares(folders: &[PathBuf]) -> Result<Vec<OsString>, Refusal> {
    let limit = Limit::new(limits::MAX_SHARES, "each takes a PCI slot");
    limit.check_count("shares", folders.len() as u32)?;
    let real = |folder: &PathBuf| {
        let real = folder.canonicalize()?;
        let is_own = ["/dev", "/proc", "/sys", "/run/0sim"].iter().any(|own| real.starts_with(own));
        if is_own || real.parent().is_none() {
            return Err(io::Error::other("a target has its own; share a folder elsewhere"));
        }
        real.read_dir().map(|_| real)
    };
    let checked = |folder| real(folder).map_err(|error| Refusal::Share(folder.clone(), error));
    let folders: BTreeSet<_> = folders.iter().map(checked).collect::<Result<_, _>>()?;
    Ok(folders.into_iter().map(Into::into).collect())
}

fn job(args: &RunArgs, target: &Target) -> Result<Job, Refusal> {
    let mut env: Vec<(OsString, OsString)> = std::env::vars_os().collect();
    let argv = match &args.workload {
        Some((spec, _)) => {
            // A measurement should not depend on who starts it.
            env.clear();
            vec![format!("{GUEST_DIR}/libexec/0sim-workload").into(), spec.into()]
        }
        None if args.command.is_empty() && args.detach => vec!["sleep".into(), "infinity".into()],
        None if args.command.is_empty() => vec!["bash".into()],
        None => args.command.clone(),
    };
    let argv = [policies::wrappers(&args.policies)?, argv].concat();
    env.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b"ZEROSIM_SLOW_"));
    let slow = target.slow_memory.iter().flat_map(|slow| slow.environment());
    env.extend(slow.map(|(name, value)| (name.into(), value.into())));
    let cwd = std::env::current_dir().map_err(Refusal::NoCwd)?.into();
    Ok(Job { argv, env, cwd, terminal: None })
}

fn warnings(args: &RunArgs, machine: &Machine, platform: &Platform) -> Vec<String> {
    let mut warnings = Vec::new();
    match platform.engine {
        Engine::Host => {}
        Engine::Kvm => warnings.push("nested KVM: times include the outer machine's exits".into()),
        Engine::Tcg => warnings.push("emulated: times are not those of real hardware".into()),
        Engine::Exact => warnings.push("emulated: a nanosecond is one instruction".into()),
    }
    if args.clock == Clock::Host {
        warnings.push("--clock host: the target's times include the platform's work".into());
    }
    if platform.shadow_paging && platform.swap.is_some() {
        warnings.push("shadow paging: the target's changes to its page tables are exits".into());
    }
    if args.platform.engine == EngineChoice::Auto && platform.engine.is_emulated() {
        let failure = machine.kvm_trial.as_ref().and_then(|outcome| outcome.as_ref().err());
        warnings.extend(failure.filter(|_| !args.ground_truth).map(|why| trial::explain(why)));
    }
    let memory = args.memory.0;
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
