//! Turns arguments into settings, or refuses them. It is quick, and leaves nothing behind.

use std::ffi::OsString;
use std::path::Path;

use zerosim_shared::agent::{GUEST_DIR, Job};
use zerosim_shared::size::{GIB, MIB, Size, TIB};

use crate::cli::{EngineChoice, PlatformArgs, RunArgs};
use crate::install::Install;
use crate::kernel::{Devices, Kernel};
use crate::limits::{self, Limit, Refusal};
use crate::machine::Machine;
use crate::plan::{EXACT_TSC_KHZ, WIDE_ADDRESS_BITS};
use crate::settings::{Clock, Engine, Platform, Swap, Target};

const HUGE_PAGE: u64 = 2 * MIB;
/// A target's `struct page` array is a 64th of it, and its page tables and data come on top.
const TARGET_PER_SWAP: u64 = 16;
const MIN_SWAP: u64 = 16 * GIB;

pub struct Settings {
    pub target: Target,
    pub platform: Platform,
    pub job: Job,
    pub warnings: Vec<String>,
}

pub fn check(args: &RunArgs, machine: &Machine, install: &Install) -> Result<Settings, Refusal> {
    let memory = args.memory.0.next_multiple_of(HUGE_PAGE);
    let platform = if args.ground_truth {
        ground_truth(machine, memory, args.cpus)?
    } else {
        let platform = platform(&args.platform, machine, memory, args.cpus)?;
        limits::target_memory(&platform).check_size("a target", memory, limits::MIN_TARGET)?;
        platform
    };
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
    limit.check_size("a window", window, limits::MIN_WINDOW)?;

    let guest = install.guest()?;
    let path = args.kernel.clone().map_or_else(|| install.stock_kernel(), Ok)?;
    let target = Target {
        memory,
        cpus: args.cpus,
        pin: args.pin.clone(),
        address_bits: Some(platform.address_bits)
            .filter(|&bits| platform.shadow_paging && bits > machine.address_bits),
        kernel: Kernel::inspect(&path, &guest, Devices::default())
            .map_err(|error| Refusal::Kernel(path, error))?,
        agent: install.agent()?.into(),
        append: args.append.join(" "),
        cpu_features: args.cpu_features.clone(),
        clock: if args.ground_truth { Clock::Host } else { args.clock },
        tsc_khz: platform.tsc_khz,
        window,
        ground_truth: args.ground_truth,
        stall: args.stall,
    };
    let warnings = warnings(args, machine, &platform);
    Ok(Settings { warnings, job: job(args, &guest)?, target, platform })
}

/// Refuses what no platform could do.
pub fn check_anywhere(args: &RunArgs) -> Result<(), Refusal> {
    if args.cpus == 0 {
        return Err(Refusal::NoCpus);
    }
    limits::target_cpus(args.clock).check_count("vCPUs", args.cpus)?;
    if let Some(pin) = &args.pin {
        let limit = Limit::new(pin.0.len() as u64, "--pin has no more CPUs");
        limit.check_count("vCPUs", args.cpus)?;
    }
    if let Some(Size(asked)) = args.window.filter(|window| window.0 < limits::MIN_WINDOW) {
        return Err(Refusal::TooSmall { what: "a window", asked, least: limits::MIN_WINDOW });
    }
    if let Some(size) = args.workload.as_ref().and_then(|(_, workload)| workload.size()) {
        let limit =
            Limit::new(args.memory.0.next_multiple_of(HUGE_PAGE), "the target has no more RAM");
        limit.check_size("a workload", size.0, 0)?;
    }
    match args.append.join(" ").len() {
        length if length > limits::MAX_APPEND => Err(Refusal::AppendTooLong(length)),
        _ => Ok(()),
    }
}

/// The platform for a target of this size.
pub fn platform(
    args: &PlatformArgs,
    machine: &Machine,
    target_memory: u64,
    target_cpus: u32,
) -> Result<Platform, Refusal> {
    let engine = engine(args, machine)?;
    if engine == Engine::Host {
        return Ok(bare(engine, machine));
    }

    let wanted = target_memory.div_ceil(TIB).max(1) * 2 * GIB;
    let default = wanted.min(machine.memory * 3 / 4 / HUGE_PAGE * HUGE_PAGE);
    let memory = args.platform_memory.map_or(default, |size| size.0.next_multiple_of(HUGE_PAGE));
    let limit = Limit::new(machine.memory / HUGE_PAGE * HUGE_PAGE, "this machine has no more RAM");
    limit.check_size("a platform", memory, limits::MIN_PLATFORM)?;

    let cpus = if engine == Engine::Exact {
        let limit = Limit::new(1, "the exact engine counts the instructions of one");
        limit.check_count("platform CPUs", args.platform_cpus.unwrap_or(1))?;
        1
    } else {
        args.platform_cpus.unwrap_or(target_cpus.min(machine.cpus))
    };

    let needed = (target_memory / TARGET_PER_SWAP).clamp(MIN_SWAP, limits::MAX_DISK);
    let disk = args.platform_disk.map_or(needed, |size| size.0).next_multiple_of(MIB);
    let limit = Limit::new(limits::MAX_DISK, "no target has more to put on it");
    limit.check_size("a platform disk", disk, limits::MIN_DISK)?;
    // Slots cost RAM whether or not they are used, and a target cannot use more than its size.
    let volume = disk.min(target_memory + GIB).max(needed).next_multiple_of(MIB);

    Ok(Platform { memory, cpus, swap: Some(Swap { disk, volume }), ..bare(engine, machine) })
}

/// This machine's resources, with the CPU that the engine shows.
fn bare(engine: Engine, machine: &Machine) -> Platform {
    let shadow_paging = engine == Engine::Host && machine.shadow_paging;
    Platform {
        engine,
        memory: machine.memory,
        cpus: machine.cpus,
        address_bits: if engine.is_emulated() {
            WIDE_ADDRESS_BITS
        } else if shadow_paging {
            machine.address_bits.max(WIDE_ADDRESS_BITS)
        } else {
            machine.address_bits
        },
        is_amd: engine.is_emulated() || machine.is_amd,
        shadow_paging,
        tsc_khz: if engine == Engine::Exact { EXACT_TSC_KHZ } else { machine.tsc_khz },
        swap: None,
    }
}

fn engine(args: &PlatformArgs, machine: &Machine) -> Result<Engine, Refusal> {
    let sized = args.platform_memory.is_some()
        || args.platform_cpus.is_some()
        || args.platform_disk.is_some();
    let require = |engine, usable: &Result<(), String>| {
        usable.clone().map(|()| engine).map_err(|reason| Refusal::Engine(engine, reason))
    };
    match args.engine {
        // Whoever has an appliance wants to hear why it does not work, not to wait for an emulator.
        EngineChoice::Auto if (machine.host.is_ok() || machine.is_appliance) && !sized => {
            require(Engine::Host, &machine.host)
        }
        EngineChoice::Auto if machine.nested_kvm.is_ok() => Ok(Engine::Kvm),
        EngineChoice::Auto | EngineChoice::Tcg => Ok(Engine::Tcg),
        EngineChoice::Exact => Ok(Engine::Exact),
        EngineChoice::Kvm => require(Engine::Kvm, &machine.nested_kvm),
        EngineChoice::Host if sized => Err(Refusal::NotEmbedded),
        EngineChoice::Host => require(Engine::Host, &machine.host),
    }
}

fn ground_truth(machine: &Machine, memory: u64, cpus: u32) -> Result<Platform, Refusal> {
    let limit = Limit::new(machine.memory / GIB * GIB, "the ground truth runs in real RAM");
    limit.check_size("a target", memory, limits::MIN_TARGET)?;
    Limit::new(1, "there is no ground truth for several").check_count("vCPUs", cpus)?;
    Ok(Platform { cpus: 1, ..bare(Engine::Exact, machine) })
}

fn job(args: &RunArgs, guest: &Path) -> Result<Job, Refusal> {
    let mut env: Vec<(OsString, OsString)> = std::env::vars_os().collect();
    let argv = match &args.workload {
        Some((spec, _)) => {
            // A measurement should not depend on who starts it.
            env.clear();
            vec![format!("{GUEST_DIR}/libexec/0sim-workload").into(), spec.into()]
        }
        None if args.command.is_empty() => vec!["bash".into()],
        None => args.command.clone(),
    };
    let cwd = std::env::current_dir().map_err(Refusal::NoCwd)?.into();
    Ok(Job { argv, env, cwd, guest_dir: guest.into(), terminal: None })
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

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Machine {
        Machine {
            memory: 16 * GIB,
            cpus: 4,
            online: Default::default(),
            cpu_model: String::new(),
            address_bits: 39,
            is_amd: false,
            tsc_khz: 1,
            swap: 0,
            shadow_paging: false,
            is_appliance: false,
            host: Err("no".into()),
            nested_kvm: Err("no".into()),
        }
    }

    const AUTO: PlatformArgs = PlatformArgs {
        engine: EngineChoice::Auto,
        platform_memory: None,
        platform_cpus: None,
        platform_disk: None,
    };

    #[test]
    fn defaults_follow_the_target() {
        for (target, memory, disk) in
            [(GIB, 2, 16), (TIB, 2, 64), (4 * TIB, 8, 256), (8 * TIB, 12, 512)]
        {
            let platform = platform(&AUTO, &machine(), target, 1).unwrap();
            assert_eq!((platform.memory, platform.swap.unwrap().disk), (memory * GIB, disk * GIB));
        }
    }

    #[test]
    fn a_small_disk_leaves_zswap_its_slots() {
        let args = PlatformArgs { platform_disk: Some(Size(256 * MIB)), ..AUTO };
        assert_eq!(platform(&args, &machine(), TIB, 1).unwrap().swap.unwrap().volume, 64 * GIB);
    }

    #[test]
    fn auto_takes_the_best_engine_with_its_address_bits() {
        let nested = Machine { nested_kvm: Ok(()), ..machine() };
        let appliance = Machine { host: Ok(()), ..nested.clone() };
        let shadowed = Machine { shadow_paging: true, ..appliance.clone() };
        let sized = PlatformArgs { platform_cpus: Some(2), ..AUTO };
        for (args, machine, expected) in [
            (&AUTO, &machine(), (Engine::Tcg, 46)),
            (&AUTO, &nested, (Engine::Kvm, 39)),
            (&AUTO, &appliance, (Engine::Host, 39)),
            (&AUTO, &shadowed, (Engine::Host, 46)),
            (&sized, &appliance, (Engine::Kvm, 39)),
        ] {
            let platform = platform(args, machine, GIB, 1).unwrap();
            assert_eq!((platform.engine, platform.address_bits), expected);
        }
    }
}
