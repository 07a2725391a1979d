//! The registers that unwinding needs, from a vCPU or from a frame that an interrupt has saved.

use super::memory::Memory;

/// Where the five words that the processor itself pushes start in Linux's `pt_regs`.
const IRET_FRAME: u64 = 16 * 8;
const INTERRUPT_FLAG: u32 = 1 << 9;
const PROTECTED_MODE: u64 = 1;
const LONG_MODE_ACTIVE: u64 = 1 << 10;

/// The registers that an ORC rule can name, besides the stack and frame pointers. A call does not
/// preserve them all, so they are known only where code has been interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scratch {
    pub dx: u64,
    pub di: u64,
    pub r10: u64,
    pub r13: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// This is `None` if `ip` is a return address.
    pub scratch: Option<Scratch>,
    pub is_user: bool,
}

impl Registers {
    /// The registers of a caller, whose call will return to `ip`.
    pub fn of_caller(ip: u64, sp: u64, bp: u64) -> Self {
        Self { ip, sp, bp, ..Self::default() }
    }

    /// Reads a whole `pt_regs`.
    pub fn saved_at(memory: &mut dyn Memory, address: u64) -> Option<Self> {
        let mut word = |index: u64| memory.u64(address.wrapping_add(8 * index));
        let scratch = Scratch { r13: word(2)?, r10: word(7)?, dx: word(12)?, di: word(14)? };
        let others = Self { bp: word(4)?, scratch: Some(scratch), ..Self::default() };
        others.before_interrupt(memory, address.wrapping_add(IRET_FRAME))
    }

    /// Reads what the processor has pushed at `address`, and keeps the other registers.
    pub fn before_interrupt(self, memory: &mut dyn Memory, address: u64) -> Option<Self> {
        let mut word = |index: u64| memory.u64(address.wrapping_add(8 * index));
        let scratch = Some(self.scratch.unwrap_or_default());
        Some(Self { ip: word(0)?, is_user: is_user(word(1)?), sp: word(3)?, scratch, ..self })
    }

    pub fn is_interrupted(&self) -> bool {
        self.scratch.is_some()
    }

    /// Returns an address in the current instruction. A return address is past its call, and past
    /// the whole function if the call never returns.
    pub fn site(&self) -> u64 {
        self.ip.wrapping_sub(u64::from(!self.is_interrupted()))
    }
}

pub struct Vcpu {
    pub registers: Registers,
    pub takes_interrupts: bool,
    /// It is not while it is in the firmware, or waits to be started.
    pub is_64_bit: bool,
}

impl Vcpu {
    /// Parses the registers in the order of QEMU's gdb stub for x86-64.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let long = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let short = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let general = |number: usize| long(8 * number);
        let (flags, cs, cr0, efer) = (short(136)?, short(140)?, long(188)?, long(228)?);
        let scratch =
            Scratch { dx: general(3)?, di: general(5)?, r10: general(10)?, r13: general(13)? };
        Some(Self {
            registers: Registers {
                bp: general(6)?,
                sp: general(7)?,
                ip: general(16)?,
                scratch: Some(scratch),
                is_user: is_user(cs.into()),
            },
            takes_interrupts: flags & INTERRUPT_FLAG != 0,
            is_64_bit: cr0 & PROTECTED_MODE != 0 && efer & LONG_MODE_ACTIVE != 0,
        })
    }
}

fn is_user(code_segment: u64) -> bool {
    code_segment & 3 == 3
}
