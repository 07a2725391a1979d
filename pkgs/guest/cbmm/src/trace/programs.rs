//! The BPF programs that time and count faults in the kernel. They are short enough to write as
//! instructions, so no compiler for BPF is needed.

use std::os::fd::OwnedFd;

use anyhow::Result;
use memmap2::{MmapOptions, MmapRaw};

use super::bpf::Op::{Add, Lsh, Mov, Or, Rsh, Sub};
use super::bpf::{self, Helper, MapKind, Program, R0, R1, R2, R3, R4, R6, R7, R8, STACK};

/// The number of buckets for each power of two, which keeps the first 6 bits of a latency.
const STEPS: usize = 32;
pub const BUCKETS: usize = 64 * STEPS;
const MAX_THREADS_IN_FAULTS: u32 = 16384;

// The offsets on the stack of a thread's id, its state, and an index into the counts.
const THREAD: i16 = -8;
const STATE: i16 = -24;
const INDEX: i16 = -32;
// The offsets of the fields within a thread's state.
const START: i16 = 0;
const CAUSES: i16 = 8;

pub struct Maps {
    states: OwnedFd,
    /// A count for each set of causes and each bucket. The last entry counts the faults that have
    /// begun.
    counts: OwnedFd,
    view: MmapRaw,
    last: usize,
}

/// Returns the latency in the middle of a bucket.
pub fn latency_ns(bucket: usize) -> u64 {
    let shift = (bucket / STEPS).saturating_sub(1);
    (((bucket - shift * STEPS) as u64) << shift) + (1 << shift) / 2
}

impl Maps {
    pub fn create(causes: usize) -> Result<Self> {
        let last = BUCKETS << causes;
        let states = bpf::map(MapKind::Hash, 8, 16, MAX_THREADS_IN_FAULTS)?;
        let counts = bpf::map(MapKind::Array, 4, 8, last as u32 + 1)?;
        let view = MmapOptions::new().len(8 * (last + 1)).map_raw_read_only(&counts)?;
        Ok(Self { states, counts, view, last })
    }

    /// How many faults have begun, and the counts of those that have ended.
    pub fn counts(&self) -> (u64, Vec<u64>) {
        // SAFETY: the view has a word for each index up to the last.
        let word = |index| unsafe { self.view.as_ptr().cast::<u64>().add(index).read_volatile() };
        (word(self.last), (0..self.last).map(word).collect())
    }

    pub fn enter(&self) -> Result<OwnedFd> {
        let mut code = Program::default();
        code.store(STACK, INDEX, self.last as i32);
        self.count(&mut code);
        code.call(Helper::ThreadId).store(STACK, THREAD, R0);
        code.call(Helper::Nanoseconds).store(STACK, STATE + START, R0);
        code.store(STACK, STATE + CAUSES, 0);
        code.map(R1, &self.states).local(R2, THREAD).local(R3, STATE).op(Mov, R4, 0);
        code.call(Helper::Update).load_into_kernel()
    }

    pub fn mark(&self, bit: usize) -> Result<OwnedFd> {
        let mut code = Program::default();
        self.find_state(&mut code);
        code.load(R1, R0, CAUSES).op(Or, R1, 1 << bit).store(R0, CAUSES, R1).load_into_kernel()
    }

    pub fn leave(&self) -> Result<OwnedFd> {
        let (latency, causes, shift) = (R6, R7, R8);
        let mut code = Program::default();
        code.call(Helper::Nanoseconds).op(Mov, latency, R0);
        self.find_state(&mut code);
        code.load(R1, R0, START).op(Sub, latency, R1).load(causes, R0, CAUSES);
        code.map(R1, &self.states).local(R2, THREAD).call(Helper::Delete);

        code.op(Mov, shift, 0);
        for bits in [32, 16, 8, 4, 2, 1] {
            code.op(Mov, R1, latency).op(Rsh, R1, bits).skip_if_below(R1, STEPS as i32, 2);
            code.op(Mov, latency, R1).op(Add, shift, bits);
        }
        code.op(Lsh, causes, BUCKETS.ilog2() as i32).op(Lsh, shift, STEPS.ilog2() as i32);
        code.op(Add, causes, shift).op(Add, causes, latency).store(STACK, INDEX, causes);
        self.count(&mut code);
        code.load_into_kernel()
    }

    /// Adds code that leaves a pointer to the thread's state in `R0`, or ends the program if the
    /// thread is not in a fault.
    fn find_state(&self, code: &mut Program) {
        code.call(Helper::ThreadId).store(STACK, THREAD, R0);
        code.map(R1, &self.states).local(R2, THREAD).call(Helper::Lookup).end_if_zero();
    }

    fn count(&self, code: &mut Program) {
        code.map(R1, &self.counts).local(R2, INDEX).call(Helper::Lookup).end_if_zero();
        code.op(Mov, R1, 1).add_atomically(R0, R1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_middle() {
        assert_eq!([5, 63, 64, 95, 96].map(latency_ns), [5, 63, 65, 127, 130]);
    }
}
