//! As much of Linux's BPF as the tracer needs: instructions, maps and kprobes.

use std::ffi::{CStr, c_long};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub struct Register(u8);

pub const R0: Register = Register(0);
pub const R1: Register = Register(1);
pub const R2: Register = Register(2);
pub const R3: Register = Register(3);
pub const R4: Register = Register(4);
pub const R6: Register = Register(6);
pub const R7: Register = Register(7);
pub const R8: Register = Register(8);
pub const STACK: Register = Register(10);

pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

/// The opcodes of 64-bit arithmetic. These and the other opcodes are from Linux's
/// `Documentation/bpf`.
pub enum Op {
    Add = 0x07,
    Sub = 0x17,
    Or = 0x47,
    Lsh = 0x67,
    Rsh = 0x77,
    Mov = 0xb7,
}

pub enum Helper {
    Lookup = 1,
    Update = 2,
    Delete = 3,
    Nanoseconds = 5,
    ThreadId = 14,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MapKind {
    Hash = 1,
    /// An array, which we create so that it can be mapped into our memory.
    Array = 2,
}

#[derive(Default)]
pub struct Program(Vec<u64>);

impl Program {
    fn push(&mut self, code: u8, to: Register, from: Register, offset: i16, k: i32) -> &mut Self {
        let head = u64::from(code) | (u64::from(to.0) << 8) | (u64::from(from.0) << 12);
        self.0.push(head | (u64::from(offset as u16) << 16) | (u64::from(k as u32) << 32));
        self
    }

    pub fn op(&mut self, op: Op, to: Register, with: impl Into<Operand>) -> &mut Self {
        match with.into() {
            Operand::Register(from) => self.push(op as u8 | 0x08, to, from, 0, 0),
            Operand::Number(number) => self.push(op as u8, to, R0, 0, number),
        }
    }

    pub fn load(&mut self, to: Register, base: Register, offset: i16) -> &mut Self {
        self.push(0x79, to, base, offset, 0)
    }

    pub fn store(&mut self, base: Register, offset: i16, what: impl Into<Operand>) -> &mut Self {
        match what.into() {
            Operand::Register(from) => self.push(0x7b, base, from, offset, 0),
            Operand::Number(number) => self.push(0x7a, base, R0, offset, number),
        }
    }

    pub fn add_atomically(&mut self, at: Register, amount: Register) -> &mut Self {
        self.push(0xdb, at, amount, 0, 0)
    }

    /// Loads the address of a variable on the stack into `to`.
    pub fn local(&mut self, to: Register, offset: i16) -> &mut Self {
        self.op(Op::Mov, to, STACK).op(Op::Add, to, i32::from(offset))
    }

    pub fn map(&mut self, to: Register, map: &OwnedFd) -> &mut Self {
        const IS_MAP: Register = Register(1);
        self.push(0x18, to, IS_MAP, 0, map.as_raw_fd()).push(0, R0, R0, 0, 0)
    }

    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.push(0x85, R0, R0, 0, helper as i32)
    }

    pub fn skip_if_below(&mut self, value: Register, bound: i32, count: i16) -> &mut Self {
        self.push(0xa5, value, R0, count, bound)
    }

    /// Ends the program if `R0` is zero.
    pub fn end_if_zero(&mut self) -> &mut Self {
        self.push(0x55, R0, R0, 1, 0).push(0x95, R0, R0, 0, 0)
    }

    pub fn load_into_kernel(&mut self) -> Result<OwnedFd> {
        const PROG_LOAD: c_long = 5;
        const KPROBE: u64 = 2;
        self.op(Op::Mov, R0, 0).push(0x95, R0, R0, 0, 0);
        let (count, licence) = (self.0.len() as u64, c"Apache-2.0".as_ptr() as u64);
        let attributes = [KPROBE | (count << 32), self.0.as_ptr() as u64, licence];
        // SAFETY: the attributes point to the instructions and a string, which outlive the call.
        unsafe { descriptor(libc::syscall(libc::SYS_bpf, PROG_LOAD, &attributes, 24_usize)) }
            .context("cannot load a program")
    }
}

/// # Safety
/// `result` must be that of a call which makes a descriptor.
unsafe fn descriptor(result: c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}

pub fn map(kind: MapKind, key_bytes: u32, value_bytes: u32, entries: u32) -> Result<OwnedFd> {
    const MAP_CREATE: c_long = 0;
    const MMAPABLE: u32 = 1 << 10;
    let flags = if kind == MapKind::Array { MMAPABLE } else { 0 };
    let attributes = [kind as u32, key_bytes, value_bytes, entries, flags];
    // SAFETY: the attributes are as long as the call is told.
    unsafe { descriptor(libc::syscall(libc::SYS_bpf, MAP_CREATE, &attributes, 20_usize)) }
        .context("cannot make a map")
}

/// Runs `program` at each call of a function, or at each return, on every CPU, until the returned
/// descriptor is dropped.
pub fn probe(function: &CStr, on_return: bool, program: &OwnedFd) -> Result<OwnedFd> {
    const SIZE: u64 = 72;
    const CLOEXEC: c_long = 8;
    const SET_BPF: u64 = 0x4004_2408;
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/kprobe/type")?;
    // Fill in a `perf_event_attr`: word 0 has its type and size, word 1 `config`, and word 7
    // `config1`.
    let mut attributes = [0; SIZE as usize / 8];
    attributes[0] = source.trim().parse::<u64>()? | (SIZE << 32);
    attributes[1] = on_return.into();
    attributes[7] = function.as_ptr() as u64;
    let (any_process, cpu, no_group): (c_long, c_long, c_long) = (-1, 0, -1);
    // SAFETY: the attributes are as long as they say, and the name outlives the call.
    let event = unsafe {
        let open = libc::SYS_perf_event_open;
        descriptor(libc::syscall(open, &attributes, any_process, cpu, no_group, CLOEXEC))
    };
    let event = event.with_context(|| format!("cannot probe {function:?}"))?;
    // SAFETY: it takes a descriptor.
    let result = unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF, program.as_raw_fd()) };
    ensure!(result == 0, "cannot attach to {function:?}: {}", io::Error::last_os_error());
    Ok(event)
}
