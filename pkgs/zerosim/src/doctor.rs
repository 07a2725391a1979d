//! `0sim doctor`: what this machine can simulate, how large, and what to fix.

use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use zerosim_shared::size::{Size, TIB};

use crate::appliance::status::SwapStatus;
use crate::cli::PlatformArgs;
use crate::install::Install;
use crate::kernel::{Devices, Kernel};
use crate::machine::{self, Machine};
use crate::result::status;
use crate::settings::{Clock, Engine, Platform};
use crate::{limits, preflight, qemu};

const OLDEST_QEMU: (u32, u32) = (7, 2);
/// Makes the default platform as large as this machine allows.
const ANY_TARGET: u64 = 64 * TIB;

pub type Check = (&'static str, Result<String>);

pub fn run(args: &PlatformArgs) -> Result<u8> {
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

pub fn checks(args: &PlatformArgs) -> Result<Vec<Check>> {
    let (machine, install) = (Machine::probe()?, Install::locate()?);
    let Machine { cpu_model, cpus, memory, address_bits, .. } = &machine;
    let hardware =
        format!("{cpu_model}, {cpus} CPUs, {} of RAM, {address_bits} address bits", Size(*memory));
    let mut checks =
        vec![("machine", Ok(hardware)), ("qemu", qemu_version()), ("guest", guest(&install))];

    match preflight::platform(args, &machine, ANY_TARGET, 1) {
        Ok(platform) => {
            checks.push(("engine", Ok(engine(platform.engine, &machine))));
            if platform.swap.is_some() {
                checks.extend([("platform", embedded(&install)), ("disk", scratch())]);
            } else if machine.is_appliance {
                checks.push(("swap", swap()));
            }
            checks.push(("largest", Ok(largest(&platform))));
        }
        Err(refusal) => checks.push(("platform", Err(refusal.into()))),
    }
    Ok(checks)
}

fn swap() -> Result<String> {
    let swap = SwapStatus::read();
    ensure!(swap.bytes > 0, swap.describe());
    Ok(swap.describe())
}

fn qemu_version() -> Result<String> {
    let path = qemu::locate()?;
    let banner = String::from_utf8(Command::new(&path).arg("--version").output()?.stdout)?;
    let version = banner.split_whitespace().nth(3).context("QEMU does not tell its version")?;
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let found = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (major, minor) = OLDEST_QEMU;
    ensure!(found >= OLDEST_QEMU, "QEMU {version} is too old; install {major}.{minor} or later");
    Ok(format!("{version} at {}", path.display()))
}

fn guest(install: &Install) -> Result<String> {
    install.agent()?;
    let kernel = Kernel::inspect(&install.stock_kernel()?, &install.guest()?, Devices::default())?;
    Ok(format!("Linux {}", kernel.release))
}

fn embedded(install: &Install) -> Result<String> {
    install.platform_root()?;
    let kernel =
        Kernel::inspect(&install.platform_kernel()?, &install.guest()?, Devices::default())?;
    Ok(format!("embedded, Linux {}", kernel.release))
}

fn engine(engine: Engine, machine: &Machine) -> String {
    match (engine, &machine.nested_kvm) {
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
        .map_err(|error| limits::Refusal::NoScratch(folder.clone(), error))?;
    let stat = rustix::fs::fstatvfs(file)?;
    let free = Size(stat.f_bavail * stat.f_frsize);
    Ok(format!("{free} free in {} for what does not compress", folder.display()))
}

fn largest(platform: &Platform) -> String {
    let memory = limits::target_memory(platform);
    let [virtual_cpus, host_cpus] =
        [Clock::Virtual, Clock::Host].map(|c| limits::target_cpus(c).most);
    format!(
        "{} ({}); {virtual_cpus} vCPU, or {host_cpus} with --clock host",
        Size(memory.most),
        memory.reason
    )
}
