//! Pure functions from settings to QEMU command lines. `--dry-run` prints what they give.

pub mod numa;
pub mod platform;
pub mod target;

/// The user-mode network of a QEMU on the user's machine, where that machine is 10.0.2.2.
pub const OUTER_SUBNET: u8 = 2;
/// That of a QEMU in an embedded platform.
pub const INNER_SUBNET: u8 = 4;

/// One nanosecond an instruction. While idle, the clock follows the wall's.
const ICOUNT: &str = "shift=0";
pub const EXACT_TSC_KHZ: u64 = 1_000_000;

/// QEMU's fullest CPU, which has SVM. Without ERMS and FSRM, Linux copies and clears memory in
/// words instead of bytes, and the emulator takes a step for each.
fn emulated_cpu(address_bits: u32) -> String {
    format!("max,phys-bits={address_bits},la57=off,erms=off,fsrm=off")
}

/// q35 without the devices that only cost boot time.
const MACHINE: &str = "q35,smm=off,hpet=off,sata=off,smbus=off,i8042=off,vmport=off";
