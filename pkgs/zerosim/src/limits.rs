//! What can work on a platform, and the reasons for refusing the rest.

use std::io;
use std::path::PathBuf;

use zerosim_shared::size::{GIB, MIB, Size, TIB};

use crate::appliance::SETTINGS_FILE;
use crate::cpus::Cpus;
use crate::kernel::KernelError;
use crate::settings::{Clock, Engine, Platform};

pub const MIN_TARGET: u64 = 256 * MIB;
pub const MIN_PLATFORM: u64 = 512 * MIB;
pub const MIN_DISK: u64 = 64 * MIB;
pub const MAX_DISK: u64 = 8 * TIB;
pub const MIN_WINDOW: u64 = 16 * MIB;
/// Linux takes 2,047 bytes, and we need some of them.
pub const MAX_APPEND: usize = 1792;

/// What a platform needs for itself and QEMU, with a small window and pool.
const PLATFORM_BASE: u64 = 384 * MIB;
/// What it needs that no swap can take: slot arrays, QEMU's bitmaps, and the page tables that map
/// the target's `struct page` array.
const PLATFORM_PER_TIB: u64 = 224 * MIB;
/// KVM's reverse map and write tracking, 10 bytes a page.
const SHADOW_PAGING_PER_TIB: u64 = 2560 * MIB;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{what} of {} cannot work: {}. The largest that fits is {}", Size(*.asked), .limit.reason, Size(.limit.most))]
    TooLarge { what: &'static str, asked: u64, limit: Limit },
    #[error("{what} of {} cannot work. The smallest that does is {}", Size(*.asked), Size(*.least))]
    TooSmall { what: &'static str, asked: u64, least: u64 },
    #[error("{asked} {what} cannot work: {}. The largest number that fits is {}", .limit.reason, .limit.most)]
    TooMany { what: &'static str, asked: u32, limit: Limit },
    #[error("a target needs at least 1 vCPU")]
    NoCpus,
    #[error("the {0} engine cannot run here: {1}")]
    Engine(Engine, String),
    #[error("the --platform options size an embedded platform, and the host engine has none")]
    NotEmbedded,
    #[error("--kernel {}: {}", .0.display(), .1)]
    Kernel(PathBuf, KernelError),
    #[error("--append has {0} bytes, and the kernel's command line has room for {MAX_APPEND}")]
    AppendTooLong(usize),
    #[error("{} is missing; install all of 0sim, with `make install` or from its flake", .0.display())]
    NotInstalled(PathBuf),
    #[error("qemu-system-x86_64 is not on PATH; install QEMU (on Debian, qemu-system-x86)")]
    NoQemu,
    #[error("--tty needs a terminal on standard input and output")]
    NoTerminal,
    #[error("cannot tell the working directory: {0}")]
    NoCwd(io::Error),
    #[error("{} is not empty; choose another --out, as a result is never overwritten", .0.display())]
    OutInUse(PathBuf),
    #[error("cannot write a result in {}: {}; choose another --out", .0.display(), .1)]
    OutUnusable(PathBuf, io::Error),
    #[error("cannot make the platform's disk in {}: {}; set TMPDIR to another place", .0.display(), .1)]
    NoScratch(PathBuf, io::Error),
    #[error("--pin is for the host engine, and this is {0}")]
    PinEmbedded(Engine),
    #[error("--pin has CPU {cpu}, and those online are {online}")]
    PinOffline { cpu: usize, online: Cpus },
    #[error("{}: {:#}", .0.display(), .1)]
    Settings(PathBuf, anyhow::Error),
    #[error("{SETTINGS_FILE} declares no target {0:?}")]
    NotDeclared(String),
    #[error("cannot enter {}: {}", .0.display(), .1)]
    NoDirectory(PathBuf, io::Error),
    #[error("this appliance has no swap; see systemctl status zerosim-swap")]
    NoSwap,
    #[error("this machine is not a 0sim appliance")]
    NotAnAppliance,
    #[error("only members of the group zerosim may use this appliance")]
    NotAMember,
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

    pub fn check_size(self, what: &'static str, asked: u64, least: u64) -> Result<(), Refusal> {
        if asked < least {
            Err(Refusal::TooSmall { what, asked, least })
        } else if asked > self.most {
            Err(Refusal::TooLarge { what, asked, limit: self })
        } else {
            Ok(())
        }
    }

    pub fn check_count(self, what: &'static str, asked: u32) -> Result<(), Refusal> {
        if u64::from(asked) > self.most {
            return Err(Refusal::TooMany { what, asked, limit: self });
        }
        Ok(())
    }

    fn tighter(self, other: Self) -> Self {
        if other.most < self.most { other } else { self }
    }
}

pub fn target_memory(platform: &Platform) -> Limit {
    let spare = platform.memory.saturating_sub(PLATFORM_BASE);
    let per_tib = PLATFORM_PER_TIB + u64::from(platform.shadow_paging) * SHADOW_PAGING_PER_TIB;
    let by_memory = Limit::new(
        spare * (TIB / GIB) / per_tib * GIB,
        format!(
            "a platform needs {} and {} more for each terabyte, and this one has {}{}",
            Size(PLATFORM_BASE),
            Size(per_tib),
            Size(platform.memory),
            if platform.swap.is_some() { " (--platform-memory)" } else { "" },
        ),
    );
    let by_addresses = Limit::new(
        addressable(platform.address_bits, platform.is_amd),
        format!("the platform's CPU has {} physical address bits", platform.address_bits),
    );
    by_memory.tighter(memory_slot()).tighter(by_addresses)
}

pub fn memory_slot() -> Limit {
    Limit::new(8 * TIB, "one KVM memory slot holds no more")
}

/// The most RAM whose memory map fits in so many address bits.
fn addressable(bits: u32, is_amd: bool) -> u64 {
    // q35 puts 2G below the 32-bit PCI hole, the rest from 4G, and a 64-bit PCI window above that.
    const LOW: u64 = 2 * GIB;
    const WINDOW: u64 = 32 * GIB;
    // AMD reserves the addresses just under 1T. A map that would reach them resumes at 1T.
    const HYPERTRANSPORT: u64 = TIB - 12 * GIB;

    let between = |start: u64, end: u64| (end + LOW).saturating_sub(start + WINDOW);
    let top = 1 << bits.min(52);
    if is_amd {
        between(4 * GIB, top.min(HYPERTRANSPORT)).max(between(TIB, top))
    } else {
        between(4 * GIB, top)
    }
}

pub fn target_cpus(clock: Clock) -> Limit {
    match clock {
        Clock::Virtual => {
            Limit::new(1, "the virtual clock serves one vCPU, and --clock host up to 255")
        }
        Clock::Host => Limit::new(255, "a vCPU's APIC ID has 8 bits"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn largest(memory: u64, address_bits: u32, is_amd: bool) -> Limit {
        let engine = Engine::Host;
        target_memory(&Platform {
            engine,
            memory,
            cpus: 1,
            address_bits,
            is_amd,
            shadow_paging: false,
            tsc_khz: 1,
            swap: None,
        })
    }

    #[test]
    fn the_tightest_limit_gives_the_reason() {
        for (limit, most, reason) in [
            (largest(GIB, 46, true), 2925 * GIB, "this one has 1G"),
            (largest(64 * GIB, 46, true), 8 * TIB, "memory slot"),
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
