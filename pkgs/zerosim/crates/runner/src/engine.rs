//! Chooses the engine, and sizes the platform.

use zerosim_model::limits::{self, Limit, LimitError, MAX_PLATFORM_CPUS};
use zerosim_model::settings::{Engine, Platform, Swap, WIDE_ADDRESS_BITS};
use zerosim_model::spec::{EngineChoice, PlatformSpec};
use zerosim_platform::qemu_args::EXACT_TSC_KHZ;
use zerosim_platform::swap::MAX_SIZE_PER_RAM;
use zerosim_shared::size::{GIB, MIB, Size, TIB};
use zerosim_sys::machine::{self, Machine};
use zerosim_sys::qemu::Version;

pub const HUGE_PAGE: u64 = 2 * MIB;
/// The bytes of target that each slot of swap is sized for. A target's `struct page` array takes a
/// 64th of its size, and needs slots if it is irregular or the pool is full.
pub const TARGET_PER_SWAP: u64 = 64;
/// The bytes of target that each byte of the default disk is sized for.
const TARGET_PER_DISK: u64 = 16;
const MIN_SWAP: u64 = 16 * GIB;
/// The most swap that a platform gets unasked, as a multiple of its RAM, and the least that a
/// lasting one gets. Its pool cannot hold more pages than that, and the slots cost a 40th of its RAM.
const SWAP_PER_RAM: u64 = 32;
const MIN_DEFAULT_MEMORY: u64 = 2 * GIB;
/// Enough for the pool to hold a target that is filled, sparsely but all over.
const DEFAULT_MEMORY_PER_TIB: u64 = 512 * MIB;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("the {0} engine cannot run here: {1}")]
    Unusable(Engine, String),
    #[error("QEMU {}.{} emulates SVM wrongly, so this engine needs {} or later", .0.0, .0.1, limits::OLDEST_EMULATOR.0)]
    OldEmulator(Version),
    #[error("--platform-address-bits is for an emulated platform, and this is {0}")]
    NotEmulated(Engine),
    #[error(
        "--shadow-paging and the --platform options are for an embedded platform, and the host engine has none"
    )]
    NotEmbedded,
}

/// Chooses and sizes the platform for one target.
pub fn for_target(
    spec: &PlatformSpec,
    machine: &Machine,
    target_memory: u64,
    target_cpus: u32,
) -> Result<Platform, EngineError> {
    match choose(spec, machine, spec.are_for_embedded())? {
        Engine::Host => Ok(bare(Engine::Host, machine)),
        engine => embedded(engine, spec, machine, target_memory, target_cpus),
    }
}

/// Chooses and sizes a lasting platform, with room for later targets. `target_memory` is the size
/// of its first.
pub fn lasting(
    name: &str,
    spec: &PlatformSpec,
    machine: &Machine,
    target_memory: u64,
) -> Result<Platform, EngineError> {
    let engine = choose(spec, machine, true)?;
    let cpus = if engine.is_emulated() { 1 } else { machine.cpus };
    let mut platform = embedded(engine, spec, machine, target_memory, cpus)?;
    let ample = lasting_volume(platform.memory, 0);
    if let Some(swap) = &mut platform.swap {
        if spec.platform_disk.is_none() {
            swap.disk = swap.disk.max(ample).min(limits::MAX_DISK);
        }
        swap.volume = swap.volume.max(lasting_volume(platform.memory, swap.disk));
    }
    Ok(Platform { name: Some(name.into()), ..platform })
}

/// Returns `spec` with its sizes rounded up to those that a platform would really get.
pub fn rounded(spec: &PlatformSpec) -> PlatformSpec {
    PlatformSpec {
        platform_memory: spec.platform_memory.map(|size| Size(size.0.next_multiple_of(HUGE_PAGE))),
        platform_disk: spec.platform_disk.map(|size| Size(size.0.next_multiple_of(MIB))),
        ..spec.clone()
    }
}

pub fn lasting_volume(memory: u64, disk: u64) -> u64 {
    disk.clamp(memory * SWAP_PER_RAM, memory * MAX_SIZE_PER_RAM)
}

pub fn check_disk(bytes: u64, least: u64) -> Result<u64, LimitError> {
    let disk = bytes.next_multiple_of(MIB);
    let limit = Limit::new(limits::MAX_DISK, "no target has more to put on it");
    limit.check_size("a platform disk", disk, least).map(|()| disk)
}

fn embedded(
    engine: Engine,
    spec: &PlatformSpec,
    machine: &Machine,
    target_memory: u64,
    target_cpus: u32,
) -> Result<Platform, EngineError> {
    let wanted = (target_memory.div_ceil(TIB) * DEFAULT_MEMORY_PER_TIB).max(MIN_DEFAULT_MEMORY);
    let default = wanted.min(machine.memory * 3 / 4 / HUGE_PAGE * HUGE_PAGE);
    let memory = spec.platform_memory.map_or(default, |size| size.0.next_multiple_of(HUGE_PAGE));
    let limit = Limit::new(machine.memory / HUGE_PAGE * HUGE_PAGE, "this machine has no more RAM");
    limit.check_size("a platform", memory, limits::MIN_PLATFORM)?;

    let bare = bare(engine, machine);
    let limit = match engine {
        Engine::Exact => Limit::new(1, "the exact engine counts the instructions of one"),
        Engine::Tcg => {
            Limit::new((MAX_PLATFORM_CPUS - 1).into(), "the emulator has 255, and one stays idle")
        }
        _ => Limit::new(MAX_PLATFORM_CPUS.into(), "more would need an IOMMU"),
    };
    let cpus = spec.platform_cpus.unwrap_or(target_cpus.min(bare.cpus).min(limit.most as u32));
    limit.check_count("platform CPUs", cpus)?;
    if engine.is_emulated() {
        check_emulator(machine)?;
    }

    let share = |part: u64| (target_memory / part).min(memory * SWAP_PER_RAM).max(MIN_SWAP);
    let disk = spec.platform_disk.map_or(share(TARGET_PER_DISK), |size| size.0);
    let disk = check_disk(disk, limits::MIN_DISK)?;
    // Slots cost RAM whether or not they are used, and a target cannot use more than its size.
    let volume = disk.min(target_memory + GIB).max(share(TARGET_PER_SWAP)).next_multiple_of(MIB);

    let folder = machine::scratch_dir();
    let backing = Some(folder.canonicalize().unwrap_or(folder).into());
    let swap = Some(Swap { disk, volume });
    let append = spec.platform_append.clone().unwrap_or_default();
    let limit = Limit::new(limits::MAX_PLATFORM_APPEND, "its kernel takes no more");
    limit.check_count("bytes in --platform-append", append.len().try_into().unwrap_or(u32::MAX))?;
    let mut platform = Platform { memory, cpus, swap, backing, append, ..bare };
    match spec.platform_address_bits {
        Some(_) if !engine.is_emulated() => return Err(EngineError::NotEmulated(engine)),
        bits => platform.address_bits = bits.unwrap_or(platform.address_bits),
    }

    let shadowed = Platform { shadow_paging: true, ..platform.clone() };
    let [most, most_shadowed] = [&platform, &shadowed].map(|p| limits::target_memory(p).most);
    let helps = target_memory > most && most_shadowed > most;
    Ok(if helps || spec.shadow_paging { shadowed } else { platform })
}

fn check_emulator(machine: &Machine) -> Result<(), EngineError> {
    let old = (machine.qemu)().filter(|&version| version < limits::OLDEST_EMULATOR);
    old.map_or(Ok(()), |version| Err(EngineError::OldEmulator(version)))
}

/// Describes a platform with all of this machine's resources, and the CPU that the engine shows.
fn bare(engine: Engine, machine: &Machine) -> Platform {
    let cores = (!engine.is_emulated()).then(|| (machine.cores)(None));
    let confined_to = cores.as_ref().and_then(|cores| cores.confined_to.as_ref());
    Platform {
        name: None,
        engine,
        memory: machine.memory,
        cpus: confined_to.map_or(machine.cpus, |cpus| machine.cpus.min(cpus.0.len() as u32)),
        address_bits: if engine.is_emulated() { WIDE_ADDRESS_BITS } else { machine.address_bits },
        is_amd: engine.is_emulated() || machine.is_amd,
        shadow_paging: engine == Engine::Host && machine.shadow_paging,
        tsc_khz: if engine == Engine::Exact { EXACT_TSC_KHZ } else { machine.tsc_khz },
        swap: None,
        backing: None,
        append: String::new(),
        cores,
    }
}

pub fn choose(
    spec: &PlatformSpec,
    machine: &Machine,
    embedded: bool,
) -> Result<Engine, EngineError> {
    let require = |engine, usable: &Result<(), String>| {
        usable.clone().map(|()| engine).map_err(|reason| EngineError::Unusable(engine, reason))
    };
    match spec.engine {
        // On an appliance, report why the host engine does not work, and do not fall back to an
        // emulator.
        EngineChoice::Auto if (machine.host.is_ok() || machine.is_appliance) && !embedded => {
            require(Engine::Host, &machine.host)
        }
        EngineChoice::Auto if may_use_kvm(spec, machine) => Ok(Engine::Kvm),
        EngineChoice::Auto if spec.platform_cpus > Some(1) => Ok(Engine::Tcg),
        EngineChoice::Tcg => Ok(Engine::Tcg),
        EngineChoice::Auto | EngineChoice::Exact => Ok(Engine::Exact),
        EngineChoice::Kvm => require(Engine::Kvm, &machine.nested_kvm),
        EngineChoice::Host if embedded => Err(EngineError::NotEmbedded),
        EngineChoice::Host => require(Engine::Host, &machine.host),
    }
}

/// Whether `--engine auto` may choose `kvm`. It may not if `--platform-address-bits` is given,
/// since only an emulator can follow that.
fn may_use_kvm(spec: &PlatformSpec, machine: &Machine) -> bool {
    machine.nested_kvm.is_ok()
        && !matches!(machine.kvm_trial, Some(Err(_)))
        && spec.platform_address_bits.is_none()
}

pub fn ground_truth(machine: &Machine, memory: u64, cpus: u32) -> Result<Platform, EngineError> {
    let limit = Limit::new(machine.memory / GIB * GIB, "the ground truth runs in real RAM");
    limit.check_size("a target", memory, limits::MIN_TARGET)?;
    Limit::new(1, "there is no ground truth for several").check_count("vCPUs", cpus)?;
    check_emulator(machine)?;
    Ok(Platform { cpus: 1, ..bare(Engine::Exact, machine) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerosim_sys::cores::Cores;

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
            commit_room: None,
            qemu: || Some((10, 0)),
            is_appliance: false,
            host: Err("no".into()),
            nested_kvm: Err("no".into()),
            kvm_trial: None,
            cores: |pin| Cores::choose("/nonexistent".as_ref(), &Default::default(), pin),
        }
    }

    const AUTO: PlatformSpec = PlatformSpec {
        engine: EngineChoice::Auto,
        platform_memory: None,
        platform_cpus: None,
        platform_disk: None,
        platform_address_bits: None,
        shadow_paging: false,
        platform_append: None,
    };

    #[test]
    fn defaults_follow_the_target() {
        for (target, memory, disk) in
            [(GIB, 2, 16), (TIB, 2, 64), (4 * TIB, 2, 64), (16 * TIB, 8, 256), (32 * TIB, 12, 384)]
        {
            let platform = for_target(&AUTO, &machine(), target, 1).unwrap();
            assert_eq!((platform.memory, platform.swap.unwrap().disk), (memory * GIB, disk * GIB));
        }
    }

    #[test]
    fn a_small_disk_leaves_zswap_its_slots() {
        let spec = PlatformSpec { platform_disk: Some(Size(256 * MIB)), ..AUTO };
        let spec = PlatformSpec { platform_memory: Some(Size(2 * GIB)), ..spec };
        for (target, slots) in [(TIB, 16), (2 * TIB, 32), (4 * TIB, 64), (16 * TIB, 64)] {
            let platform = for_target(&spec, &machine(), target, 1).unwrap();
            assert_eq!(platform.swap.unwrap().volume, slots * GIB);
        }
    }

    #[test]
    fn auto_takes_the_best_engine_with_its_address_bits() {
        let nested = Machine { nested_kvm: Ok(()), ..machine() };
        let appliance = Machine { host: Ok(()), ..nested.clone() };
        let shadowed = Machine { shadow_paging: true, ..appliance.clone() };
        let broken = Machine { kvm_trial: Some(Err("it hung".into())), ..nested.clone() };
        let narrow = PlatformSpec { platform_address_bits: Some(39), ..AUTO };
        let sized = PlatformSpec { platform_cpus: Some(2), ..AUTO };
        for (spec, machine, expected) in [
            (&AUTO, &machine(), (Engine::Exact, 46)),
            (&sized, &machine(), (Engine::Tcg, 46)),
            (&AUTO, &broken, (Engine::Exact, 46)),
            (&narrow, &nested, (Engine::Exact, 39)),
            (&AUTO, &nested, (Engine::Kvm, 39)),
            (&AUTO, &appliance, (Engine::Host, 39)),
            (&AUTO, &shadowed, (Engine::Host, 46)),
            (&sized, &appliance, (Engine::Kvm, 39)),
        ] {
            let platform = for_target(spec, machine, GIB, 1).unwrap();
            assert_eq!((platform.engine, platform.target_address_bits()), expected);
        }
    }

    #[test]
    fn shadow_paging_comes_on_for_a_target_that_needs_it_and_leaves_room_for_that() {
        let narrow = PlatformSpec { platform_address_bits: Some(36), ..AUTO };
        let nested = Machine { nested_kvm: Ok(()), ..machine() };
        for (spec, machine, target, expected) in [
            (&narrow, &machine(), 16 * GIB, false),
            (&narrow, &machine(), 128 * GIB, true),
            (&AUTO, &nested, 256 * GIB, false),
            (&AUTO, &nested, TIB, true),
            (&AUTO, &nested, 16 * TIB, true),
        ] {
            let platform = for_target(spec, machine, target, 1).unwrap();
            assert_eq!(platform.shadow_paging, expected);
            assert!(limits::target_memory(&platform).most >= target);
        }
    }

    #[test]
    fn an_old_qemu_may_run_a_platform_but_not_emulate_one() {
        let old = Machine { qemu: || Some((7, 2)), ..machine() };
        assert!(matches!(for_target(&AUTO, &old, GIB, 1), Err(EngineError::OldEmulator(_))));
        assert!(matches!(ground_truth(&old, GIB, 1), Err(EngineError::OldEmulator(_))));
        assert!(for_target(&AUTO, &Machine { nested_kvm: Ok(()), ..old }, GIB, 1).is_ok());
    }

    #[test]
    fn a_platform_gets_no_more_cpus_than_qemu_can_give_it_or_than_are_fast() {
        let large = Machine { nested_kvm: Ok(()), cpus: 384, ..machine() };
        assert_eq!(lasting("name", &AUTO, &large, GIB).unwrap().cpus, 255);
        assert_eq!(for_target(&AUTO, &large, GIB, 1024).unwrap().cpus, 255);

        let cores =
            |_: Option<&_>| Cores { confined_to: "0-5".parse().ok(), ..(machine().cores)(None) };
        assert_eq!(lasting("name", &AUTO, &Machine { cores, ..large }, GIB).unwrap().cpus, 6);
    }
}
