//! A perf event that takes no samples. It only has Linux record each `exec`, `fork`, `exit` and
//! executable `mmap` on one CPU.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const PAGE: usize = 4096;
/// Enough for some 700 programs to start between two readings.
const DATA: usize = 512 << 10;
/// A ring with more than this may have had no room for a record with a long path.
pub const ALMOST_FULL: usize = DATA - 2 * PAGE;
/// The offsets of `data_head` and `data_tail` in `struct perf_event_mmap_page`.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

const TYPE_SOFTWARE: u32 = 1;
const COUNT_DUMMY: u64 = 9;
const SAMPLE_TIME: u64 = 1 << 2;
const FLAG_CLOEXEC: libc::c_ulong = 1 << 3;
/// `mmap`, `comm`, `task`, `sample_id_all`, `mmap2`, `comm_exec` and `use_clockid`.
const WANTED: [u32; 7] = [8, 9, 13, 18, 23, 24, 25];

/// `struct perf_event_attr`, up to `clockid`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u32; 11],
    clock: libc::clockid_t,
}

/// The mapping keeps the event open.
pub struct Ring(MmapRaw);

impl Ring {
    pub fn open(cpu: usize) -> io::Result<Self> {
        let attributes = Attributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: COUNT_DUMMY,
            sample_type: SAMPLE_TIME,
            flags: WANTED.iter().map(|bit| 1 << bit).sum(),
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::default()
        };
        let (any_process, no_group) = (-1, -1);
        // SAFETY: the kernel reads `size` bytes of the attributes, and the descriptor is new.
        let event = unsafe {
            let call = libc::SYS_perf_event_open;
            match libc::syscall(call, &attributes, any_process, cpu, no_group, FLAG_CLOEXEC) {
                ..0 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd as i32),
            }
        };
        MmapOptions::new().len(PAGE + DATA).map_raw(&event).map(Self)
    }

    /// Takes the records that have come since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        let base = self.0.as_mut_ptr();
        // SAFETY: both words are in the mapping and aligned, and the kernel treats them as atomic.
        let [head, tail] =
            [HEAD, TAIL].map(|at| unsafe { AtomicU64::from_ptr(base.add(at).cast()) });
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (start, length) = (from as usize % DATA, ((to - from) as usize).min(DATA));
        let first = length.min(DATA - start);
        // SAFETY: the parts are in the mapping, and the kernel leaves them until the tail has moved.
        let part = |at, length| unsafe { std::slice::from_raw_parts(base.add(PAGE + at), length) };
        let records = [part(start, first), part(0, length - first)].concat();
        tail.store(to, Ordering::Release);
        records
    }
}
