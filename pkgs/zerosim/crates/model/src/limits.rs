//! The limits on the size of a target and of a platform, and the error for exceeding one.

use zerosim_shared::size::{GIB, MIB, Size, TIB};
use zerosim_sys::qemu::Version;

use crate::settings::{Platform, WIDE_ADDRESS_BITS};

pub const MIN_TARGET: u64 = 256 * MIB;
pub const MIN_PLATFORM: u64 = 512 * MIB;
pub const MIN_DISK: u64 = 64 * MIB;
pub const MAX_DISK: u64 = 8 * TIB;
pub const MIN_NODE: u64 = 128 * MIB;
pub const MAX_SCRATCH_DISK: u64 = 15 * TIB;
/// The most folders that a target can share. Each is a device on the target's one PCI bus.
pub const MAX_SHARES: u64 = 16;
pub const MIN_WINDOW: u64 = 16 * MIB;
/// The most bytes of `--append`. Linux takes a command line of 2,047 bytes, and 0sim needs some of
/// them.
pub const MAX_APPEND: usize = 1792;
pub const MAX_PLATFORM_APPEND: u64 = 1024;

/// What a platform needs for itself and QEMU, with a small window and pool.
const PLATFORM_BASE: u64 = 384 * MIB;
/// The memory that a platform needs for each TiB of a target that boots and idles: the records of
/// its `struct page` array, which may take a third of the platform, and QEMU's bitmaps in zswap.
const PLATFORM_PER_TIB: u64 = 24 * MIB;
/// What shadow paging adds for each TiB. KVM has two words of reverse map and a count for each 2M,
/// and the rest of that map comes and goes with the window.
const SHADOW_PAGING_PER_TIB: u64 = 10 * MIB;
/// The cap on a target's shadow page tables. KVM looks them up in 4,096 lists, which would grow too
/// long beyond this.
const MAX_SHADOW_TABLES: u64 = 256 * MIB;

/// The oldest QEMU that can emulate a platform. Older ones corrupt a target's flags in CMPXCHG16B,
/// lose its wake-ups, and misreport XSAVE.
pub const OLDEST_EMULATOR: Version = (10, 0);
/// The most CPUs that an embedded platform can have without an IOMMU. An emulated platform keeps
/// one of them idle.
pub const MAX_PLATFORM_CPUS: u32 = 255;

#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("{what} of {} cannot work: {}. The largest that fits is {}", Size(*.asked), .limit.reason, Size(.limit.most))]
    TooLarge { what: &'static str, asked: u64, limit: Limit },
    #[error("{what} of {} cannot work. The smallest that does is {}", Size(*.asked), Size(*.least))]
    TooSmall { what: &'static str, asked: u64, least: u64 },
    #[error("{asked} {what} cannot work: {}. The largest number that fits is {}", .limit.reason, .limit.most)]
    TooMany { what: &'static str, asked: u32, limit: Limit },
    #[error("a target needs at least 1 {0}")]
    None(&'static str),
}

#[derive(Debug)]
pub struct Limit {
    pub most: u64,
    pub reason: String,
}

impl Limit {
    pub fn new(most: u64, reason: impl Into<String>) -> Self {
        Self { most, reason: reason.into() }
    }

    pub fn check_size(self, what: &'static str, asked: u64, least: u64) -> Result<(), LimitError> {
        if asked < least {
            Err(LimitError::TooSmall { what, asked, least })
        } else if asked > self.most {
            Err(LimitError::TooLarge { what, asked, limit: self })
        } else {
            Ok(())
        }
    }

    pub fn check_count(self, what: &'static str, asked: u32) -> Result<(), LimitError> {
        if u64::from(asked) > self.most {
            return Err(LimitError::TooMany { what, asked, limit: self });
        }
        Ok(())
    }

    pub fn tighter(self, other: Self) -> Self {
        if other.most < self.most { other } else { self }
    }
}

/// How many bytes of shadow page tables a target may have. KVM recycles the oldest beyond that.
pub fn shadow_tables(platform: &Platform) -> Option<u64> {
    platform.shadow_paging.then(|| (platform.memory / 32 / MIB * MIB).min(MAX_SHADOW_TABLES))
}

pub fn target_memory(platform: &Platform) -> Limit {
    // Each shadow page table has a second page, which says what its entries stand for.
    let base = PLATFORM_BASE + 2 * shadow_tables(platform).unwrap_or(0);
    let spare = platform.memory.saturating_sub(base);
    let per_tib = PLATFORM_PER_TIB + u64::from(platform.shadow_paging) * SHADOW_PAGING_PER_TIB;
    let by_memory = Limit::new(
        spare * (TIB / GIB) / per_tib * GIB,
        format!(
            "a platform needs {} and {} more for each terabyte, and this one has {}{}",
            Size(base),
            Size(per_tib),
            Size(platform.memory),
            if platform.swap.is_some() { " (--platform-memory)" } else { "" },
        ),
    );
    let bits = platform.target_address_bits();
    let reason = if bits < WIDE_ADDRESS_BITS {
        format!("the platform's CPU has {bits} physical address bits, and shadow paging is off")
    } else {
        FOUR_LEVELS.into()
    };
    by_memory.tighter(Limit::new(addressable(bits, platform.is_amd), reason))
}

const FOUR_LEVELS: &str = "four levels of page tables reach no further";

/// Refuses a target's size that no platform can give.
pub fn check_target_anywhere(memory: u64) -> Result<(), LimitError> {
    let limit = Limit::new(addressable(WIDE_ADDRESS_BITS, false), FOUR_LEVELS);
    limit.check_size("a target", memory, MIN_TARGET)
}

/// Limits a target to `room`, the memory that Linux will still commit. With
/// `vm.overcommit_memory=2`, Linux counts all of a target's memory, whatever QEMU asks.
pub fn by_commit(room: u64) -> Limit {
    let reason = "vm.overcommit_memory is 2, so all of it counts as used; set that to 0";
    Limit::new(room / GIB * GIB, reason)
}

/// The memory and the vCPUs that every supported QEMU can give a target. QEMU's version is checked
/// only for a target that asks for more.
pub const ANY_QEMU_MEMORY: u64 = 8 * TIB;
pub const ANY_QEMU_CPUS: u32 = 288;

pub fn memory_of_qemu(version: Version) -> Option<Limit> {
    let reason = "before QEMU 9.1, its SMBIOS tables would use up the target's early memory";
    (version < (9, 1)).then(|| Limit::new(ANY_QEMU_MEMORY, reason))
}

pub fn cpus_of_qemu(version: Version) -> Option<Limit> {
    (version < (8, 1)).then(|| Limit::new(ANY_QEMU_CPUS.into(), "more need QEMU 8.1"))
}

/// Returns the most RAM whose memory map fits in `bits` physical address bits.
fn addressable(bits: u32, is_amd: bool) -> u64 {
    // q35 puts 2G below the 32-bit PCI hole, the rest from 4G, and a 64-bit PCI hole above that.
    const LOW: u64 = 2 * GIB;
    const WINDOW: u64 = 32 * GIB;
    // AMD reserves the addresses just under 1T. A map that would reach them resumes at 1T.
    const HYPERTRANSPORT: u64 = TIB - 12 * GIB;

    let between = |start: u64, end: u64| (end + LOW).saturating_sub(start + WINDOW);
    let top = 1 << bits.min(WIDE_ADDRESS_BITS);
    if is_amd {
        between(4 * GIB, top.min(HYPERTRANSPORT)).max(between(TIB, top))
    } else {
        between(4 * GIB, top)
    }
}

pub fn target_cpus() -> Limit {
    Limit::new(1024, "KVM has no more")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Engine;

    fn largest(memory: u64, address_bits: u32, is_amd: bool) -> Limit {
        let engine = Engine::Host;
        target_memory(&Platform {
            name: None,
            engine,
            memory,
            cpus: 1,
            address_bits,
            is_amd,
            shadow_paging: false,
            tsc_khz: 1,
            swap: None,
            backing: None,
            append: String::new(),
            cores: None,
        })
    }

    #[test]
    fn the_tightest_limit_gives_the_reason() {
        for (limit, most, reason) in [
            (largest(GIB, 46, true), 27306 * GIB, "this one has 1G"),
            (largest(64 * GIB, 52, true), 63 * TIB - 30 * GIB, "four levels"),
            (largest(64 * GIB, 39, false), 478 * GIB, "39 physical address bits"),
            (largest(64 * GIB, 40, false), 990 * GIB, "40 physical"),
            (largest(64 * GIB, 40, true), 978 * GIB, "40 physical"),
            (largest(64 * GIB, 41, true), 994 * GIB, "41 physical"),
            (largest(64 * GIB, 43, true), 7138 * GIB, "43 physical"),
        ] {
            assert_eq!(limit.most, most, "{}", limit.reason);
            assert!(limit.reason.contains(reason), "{}", limit.reason);
        }
    }
}
