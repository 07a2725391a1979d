//! A tiny VM on virtual time, which times its own exits.

use std::arch::global_asm;

use anyhow::{Result, bail};
use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_regs, kvm_segment, kvm_userspace_memory_region};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd, VmFd};
use memmap2::{Advice, MmapMut, UncheckedAdvice};
use zerosim_model::clock::DEFAULT_DRIFT;

use super::device::{Credit, Reads, VirtualClock};

global_asm!(include_str!("probe.s"));

unsafe extern "C" {
    static zerosim_probe_start: u8;
    static zerosim_probe_end: u8;
}

/// The kinds of exit that the probe times, in the same order as in probe.s.
pub const KINDS: [&str; 5] = ["CPUID", "port I/O", "MSR write", "page fault", "interrupt"];
const SAMPLES: usize = 32;

// The guest's memory. Three levels of page table come first.
const PAGE: usize = 4096;
const CODE: usize = 3 * PAGE;
const RESULTS: usize = 4 * PAGE;
const FRESH: usize = 8 * PAGE;
const SIZE: usize = FRESH + SAMPLES * PAGE;

/// One sample: the cycles between two reads of the TSC, with and without an exit between them.
#[derive(Clone, Copy)]
pub struct Gaps {
    pub with_exit: i32,
    pub without: i32,
}

pub struct Probe {
    vcpu: VcpuFd,
    _vm: VmFd,
    memory: MmapMut,
    clock: VirtualClock,
}

impl Probe {
    pub fn new(credit_cycles: u64) -> Result<Self> {
        let clock = VirtualClock::new(
            DEFAULT_DRIFT,
            Reads::Free,
            Credit { cycles: credit_cycles, ..Credit::default() },
        )?;
        clock.bind_here()?;
        let kvm = Kvm::new()?;
        let vm = kvm.create_vm()?;
        vm.create_irq_chip()?;

        let memory = guest_memory()?;
        let region = kvm_userspace_memory_region {
            memory_size: SIZE as u64,
            userspace_addr: memory.as_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: the mapping is this VM's alone, and outlives it.
        unsafe { vm.set_user_memory_region(region) }?;

        let vcpu = vm.create_vcpu(0)?;
        let mut cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
        // Virtual time refuses VMX and SVM.
        for leaf in cpuid.as_mut_slice() {
            match leaf.function {
                1 => leaf.ecx &= !(1 << 5),
                0x8000_0001 => leaf.ecx &= !(1 << 2),
                _ => {}
            }
        }
        vcpu.set_cpuid2(&cpuid)?;
        enter_long_mode(&vcpu)?;
        Ok(Self { vcpu, _vm: vm, memory, clock })
    }

    pub fn tsc_khz(&self) -> Result<u32> {
        Ok(self.vcpu.get_tsc_khz()?)
    }

    /// Returns the fewest cycles so far between an entry to the guest and its next exit.
    pub fn shortest_run(&self) -> Result<u64> {
        Ok(self.clock.status()?.shortest_run_cycles)
    }

    /// Runs the guest once, and returns samples of each of [`KINDS`]. An interrupt takes long to
    /// sample, so the caller says how many it wants.
    pub fn round(&mut self, interrupts: usize) -> Result<Vec<Vec<Gaps>>> {
        // SAFETY: nothing refers to these pages.
        unsafe {
            self.memory.unchecked_advise_range(UncheckedAdvice::DontNeed, FRESH, SIZE - FRESH)
        }?;
        let interrupts = interrupts.min(SAMPLES);
        let [rip, rdi, r13, r14, r15] =
            [CODE, RESULTS, SAMPLES, interrupts, FRESH].map(|value| value as u64);
        self.vcpu.set_regs(&kvm_regs {
            rip,
            rdi,
            r13,
            r14,
            r15,
            // Turn interrupts on. With them off, Bochs would not exit for the platform's interrupts
            // either.
            rflags: 0x202,
            ..Default::default()
        })?;
        loop {
            match self.vcpu.run() {
                Ok(VcpuExit::IoOut(..)) => break,
                Ok(exit) => bail!("the probe's guest stopped with {exit:?}"),
                Err(error) if error.errno() == libc::EINTR => {}
                Err(error) => return Err(error.into()),
            }
        }
        let word = |at: usize| i32::from_le_bytes(std::array::from_fn(|i| self.memory[at + i]));
        let gaps: Vec<_> = (RESULTS..)
            .step_by(8)
            .take((KINDS.len() - 1) * SAMPLES + interrupts)
            .map(|at| Gaps { with_exit: word(at), without: word(at + 4) })
            .collect();
        Ok(gaps.chunks(SAMPLES).map(Into::into).collect())
    }
}

fn guest_memory() -> Result<MmapMut> {
    const WRITABLE: usize = 0x3;
    const LARGE: usize = 0x80;
    let mut memory = MmapMut::map_anon(SIZE)?;
    // A kernel without huge pages does not know this advice, or need it.
    let _ = memory.advise(Advice::NoHugePage);
    for (table, entry) in [PAGE, 2 * PAGE, LARGE].into_iter().enumerate() {
        memory[table * PAGE..][..8].copy_from_slice(&(entry | WRITABLE).to_le_bytes());
    }
    let (start, end) = (&raw const zerosim_probe_start, &raw const zerosim_probe_end);
    // SAFETY: the two symbols enclose read-only bytes of this program.
    let code = unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) };
    memory[CODE..RESULTS][..code.len()].copy_from_slice(code);
    Ok(memory)
}

fn enter_long_mode(vcpu: &VcpuFd) -> Result<()> {
    let flat = kvm_segment { limit: !0, present: 1, s: 1, g: 1, ..Default::default() };
    let data = kvm_segment { selector: 16, type_: 3, db: 1, ..flat };
    let mut sregs = vcpu.get_sregs()?;
    sregs.cs = kvm_segment { selector: 8, type_: 11, l: 1, ..flat };
    (sregs.ds, sregs.es, sregs.ss) = (data, data, data);
    // Turn on paging, protection and PAE, with the page tables at address 0.
    (sregs.cr0, sregs.cr3, sregs.cr4) = (0x8000_0031, 0, 0x20);
    // Long mode, NX and SYSCALL, as in Linux. If this differed from the platform's, each exit on
    // Intel would swap it, and be dearer than a target's.
    sregs.efer = 0xd01;
    Ok(vcpu.set_sregs(&sregs)?)
}
