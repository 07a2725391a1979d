//! Plans the calls of `madvise()` that carry out a decision, and makes a traced thread issue them.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use libc::user_regs_struct as Registers;

use super::thread::Thread;
use crate::judge::{Action, Approved};
use crate::mapping::{self, Mapping};

const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];

pub type Advice = (Range<u64>, i32);

/// Whether the call would fill memory before the kernel knows which pages to use, if it maps no file.
pub fn fills_too_early(call: &Registers) -> bool {
    let flags = (libc::MAP_POPULATE | libc::MAP_PRIVATE) as u64;
    call.orig_rax == libc::SYS_mmap as u64
        && call.r10 & flags == flags
        && call.rdx & libc::PROT_WRITE as u64 != 0
}

pub fn plan(
    mapping: &Mapping,
    approved: &Approved,
    call: Option<&Registers>,
    huge_by_default: bool,
) -> Vec<Advice> {
    let having = |wanted: &'static [Action], advice| {
        let chosen = approved.iter().filter(|(_, action)| wanted.contains(action));
        chosen.map(move |(range, _)| (range.clone(), advice))
    };
    let mut all: Vec<_> = having(&[Action::Huge, Action::Compact], libc::MADV_HUGEPAGE).collect();

    // Forbid huge pages elsewhere if they are the default, or if the mapping has moved or grown and
    // taken its old advice along.
    let is_remapped = call.is_some_and(|call| call.orig_rax == libc::SYS_mremap as u64);
    if mapping.can_be_huge() && (huge_by_default || is_remapped) {
        let mut small = vec![mapping.range.clone()];
        all.iter().for_each(|(huge, _)| drop(mapping::take(&mut small, huge)));
        all.extend(small.into_iter().map(|range| (range, libc::MADV_NOHUGEPAGE)));
    }

    if mapping.is_anonymous && call.is_some_and(fills_too_early) {
        all.push((mapping.range.clone(), libc::MADV_POPULATE_WRITE));
    }
    if mapping.fills_by_writing() {
        // Populate first, since only memory that is there can be collapsed.
        all.extend(having(&[Action::Eager, Action::Compact], libc::MADV_POPULATE_WRITE));
        all.extend(having(&[Action::Compact], libc::MADV_COLLAPSE));
    } else {
        all.extend(having(&[Action::Eager], libc::MADV_POPULATE_READ));
    }
    all
}

/// A series of calls that a thread makes on our behalf. Its signals are blocked until it is back
/// where it was.
pub struct Injection {
    saved: Registers,
    mask: u64,
    instruction: u64,
    /// The word that we have overwritten at `instruction`, if we had to put a `syscall` there.
    replaced: Option<u64>,
    queue: VecDeque<Advice>,
    is_inside: bool,
    refusal: Option<io::Error>,
}

impl Injection {
    /// Sets up the first call. If `has_called`, the thread is returning from its own call, whose
    /// instruction is reused. Otherwise it is returning from `execve()` and is its process's only
    /// thread, so its code can be patched.
    pub fn start(
        thread: Thread,
        saved: Registers,
        has_called: bool,
        queue: Vec<Advice>,
    ) -> io::Result<Self> {
        let (instruction, replaced) = if has_called {
            (saved.rip - SYSCALL_INSTRUCTION.len() as u64, None)
        } else {
            let word = u16::from_le_bytes(SYSCALL_INSTRUCTION).into();
            (saved.rip, Some(thread.poke(saved.rip, word)?))
        };
        let (mask, queue) = (thread.block_signals(u64::MAX)?, queue.into());
        let this =
            Self { saved, mask, instruction, replaced, queue, is_inside: false, refusal: None };
        this.next(thread).map(|_| this)
    }

    /// Handles the thread's entry to or exit from a call. Returns whether it has more to do.
    pub fn step(&mut self, thread: Thread, registers: &Registers) -> io::Result<bool> {
        self.is_inside = !self.is_inside;
        if self.is_inside {
            return Ok(true);
        }
        // A collapse may fail for lack of memory, and a file may end before its mapping.
        let advice = self.queue.pop_front().map(|(_, advice)| advice);
        let may_fail = matches!(advice, Some(libc::MADV_COLLAPSE | libc::MADV_POPULATE_READ));
        if registers.rax != 0 && !may_fail {
            self.refusal = Some(io::Error::from_raw_os_error(-(registers.rax as i32)));
        }
        self.next(thread)
    }

    fn next(&self, thread: Thread) -> io::Result<bool> {
        let Some((range, advice)) = self.queue.front() else { return Ok(false) };
        thread.set_registers(&Registers {
            rip: self.instruction,
            orig_rax: u64::MAX,
            rax: libc::SYS_madvise as u64,
            rdi: range.start,
            rsi: range.end - range.start,
            rdx: *advice as u64,
            ..self.saved
        })?;
        Ok(true)
    }

    pub fn finish(self, thread: Thread) -> io::Result<()> {
        if let Some(word) = self.replaced {
            thread.poke(self.instruction, word)?;
        }
        thread.set_registers(&self.saved)?;
        thread.block_signals(self.mask)?;
        self.refusal.map_or(Ok(()), |error| Err(io::Error::other(format!("madvise: {error}"))))
    }
}
