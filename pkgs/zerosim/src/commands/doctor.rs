//! `0sim doctor`: what this machine can simulate, how large, and what to fix.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use zerosim_model::limits;
use zerosim_model::settings::{Engine, Platform};
use zerosim_model::spec::PlatformSpec;
use zerosim_platform::{guard, swap};
use zerosim_runner::embedded::BootError;
use zerosim_runner::kernel::{self, Devices};
use zerosim_runner::{engine, trial};
use zerosim_shared::size::{Size, TIB};
use zerosim_sys::cores::Cores;
use zerosim_sys::install::Install;
use zerosim_sys::machine::{self, Machine};
use zerosim_sys::{qemu, status};

const OLDEST_QEMU: qemu::Version = (7, 2);
/// A size of target that is so large that its default platform is the largest that this machine
/// allows.
const ANY_TARGET: u64 = 64 * TIB;

pub type Check = (&'static str, Result<String>);

pub fn run(args: &PlatformSpec) -> Result<u8> {
    let checks = checks(args)?;
    for (name, check) in &checks {
        writeln!(std::io::stdout(), "{}", line(name, check, "FIX"))?;
    }
    Ok(if checks.iter().all(|(_, check)| check.is_ok()) { 0 } else { status::REFUSED })
}

pub fn line(name: &str, check: &Result<String>, failure: &str) -> String {
    match check {
        Ok(text) => format!("ok   {name:9} {text}"),
        Err(error) => format!("{failure:4} {name:9} {error:#}"),
    }
}

pub fn checks(args: &PlatformSpec) -> Result<Vec<Check>> {
    let (machine, install) = (trial::probe_again(args)?, Install::locate()?);
    let Machine { cpu_model, cpus, memory, address_bits, .. } = &machine;
    let hardware =
        format!("{cpu_model}, {cpus} CPUs, {} of RAM, {address_bits} address bits", Size(*memory));
    let mut checks =
        vec![("machine", Ok(hardware)), ("qemu", qemu_version()), ("guest", guest(&install))];

    match engine::for_target(args, &machine, ANY_TARGET, 1) {
        Ok(platform) => {
            checks.push(("engine", Ok(engine(platform.engine, &machine))));
            if platform.swap.is_some() {
                checks.extend([("platform", embedded(&install)), ("disk", scratch())]);
            } else if machine.is_appliance {
                checks.extend([("swap", swap()), ("guard", guard())]);
            }
            checks.extend(platform.cores.as_ref().map(|found| ("cores", Ok(cores(found)))));
            checks.push(("paging", Ok(paging(&platform))));
            checks.push(("largest", Ok(largest(&platform, &machine))));
        }
        Err(refusal) => checks.push(("platform", Err(refusal.into()))),
    }
    Ok(checks)
}

fn swap() -> Result<String> {
    let swap = swap::summary();
    ensure!(swap.bytes > 0, swap.describe());
    Ok(swap.describe())
}

fn guard() -> Result<String> {
    ensure!(Path::new(guard::SOCKET).exists(), "not running; see systemctl status zerosim-guard");
    Ok("watches the budgets".into())
}

fn paging(platform: &Platform) -> String {
    let shadow = match (platform.shadow_paging, platform.swap) {
        (true, _) => "is on",
        (false, Some(_)) => "comes on if a target needs more",
        (false, None) => "is off",
    };
    format!("{} address bits; shadow paging {shadow}", platform.address_bits)
}

fn cores(cores: &Cores) -> String {
    let known = |name, is_on: Option<bool>| {
        is_on.map(|is_on| format!("{name} {}", if is_on { "on" } else { "off" }))
    };
    let kind = match &cores.confined_to {
        Some(cpus) => format!("runs keep to the fast ones, {cpus}"),
        None => "all of one kind".into(),
    };
    let governor = cores.governor.as_ref().map(|name| format!("governor {name}"));
    let parts = [Some(kind), governor, known("turbo", cores.turbo), known("SMT", cores.smt)];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn qemu_version() -> Result<String> {
    let (path, (found, version)) = (qemu::locate()?, qemu::version()?);
    let (major, minor) = OLDEST_QEMU;
    ensure!(found >= OLDEST_QEMU, "QEMU {version} is too old; install {major}.{minor} or later");
    Ok(format!("{version} at {}", path.display()))
}

fn guest(install: &Install) -> Result<String> {
    install.agent()?;
    let kernel = kernel::inspect(&install.stock_kernel()?, &install.guest()?, Devices::default())?;
    Ok(format!("Linux {}", kernel.release))
}

fn embedded(install: &Install) -> Result<String> {
    install.platform_root()?;
    let kernel =
        kernel::inspect(&install.platform_kernel()?, &install.guest()?, Devices::default())?;
    Ok(format!("embedded, Linux {}", kernel.release))
}

fn engine(engine: Engine, machine: &Machine) -> String {
    match (engine, machine.nested_kvm.clone().and(machine.kvm_trial.clone().unwrap_or(Ok(())))) {
        (Engine::Host, _) if machine.shadow_paging => "host, with shadow paging".into(),
        (Engine::Host, _) => "host: this machine runs kernel-0sim".into(),
        (Engine::Kvm, _) => "kvm: nested virtualization".into(),
        (_, Ok(())) => format!("{engine}: emulated and slow, where kvm would work too"),
        (_, Err(reason)) => format!("{engine}: emulated and slow. No kvm, as {reason}"),
    }
}

fn scratch() -> Result<String> {
    let folder = machine::scratch_dir();
    let file = tempfile::tempfile_in(&folder)
        .map_err(|error| BootError::NoScratch(folder.clone(), error))?;
    let stat = rustix::fs::fstatvfs(file)?;
    let free = Size(stat.f_bavail * stat.f_frsize);
    Ok(format!("{free} free in {} for what does not compress", folder.display()))
}

fn largest(platform: &Platform, machine: &Machine) -> String {
    let mut memory = limits::target_memory(platform);
    if platform.swap.is_none() {
        let by_qemu = (machine.qemu)().and_then(limits::memory_of_qemu);
        let others = machine.commit_room.map(limits::by_commit).into_iter().chain(by_qemu);
        memory = others.fold(memory, limits::Limit::tighter);
    }
    format!("{} ({}); {} vCPUs", Size(memory.most), memory.reason, limits::target_cpus().most)
}
