//! Pure functions from settings to QEMU command lines. `--dry-run` prints what they give.

pub mod numa;
pub mod platform;
pub mod target;

/// The subnet of a QEMU that runs on the user's machine. Its guest sees that machine as 10.0.2.2.
pub const OUTER_SUBNET: u8 = 2;
/// The subnet of a QEMU that runs inside an embedded platform.
pub const INNER_SUBNET: u8 = 4;

/// The `-icount` setting that makes each instruction take one nanosecond. While the guest is idle,
/// its clock follows wall time.
const ICOUNT: &str = "shift=0";
pub const EXACT_TSC_KHZ: u64 = 1_000_000;

/// Returns the `-cpu` value for an emulated machine: QEMU's fullest CPU, which has SVM. ERMS and
/// FSRM are off so that Linux copies and clears memory in words instead of bytes, since the
/// emulator takes a step for each.
fn emulated_cpu(address_bits: u32) -> String {
    format!("max,phys-bits={address_bits},la57=off,erms=off,fsrm=off")
}

const MACHINE: &str = "q35";
/// Leaves out the devices that only cost boot time.
const FEW_DEVICES: &str = "smm=off,hpet=off,sata=off,smbus=off,i8042=off,vmport=off";
