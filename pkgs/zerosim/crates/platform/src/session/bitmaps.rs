//! Pages out QEMU's dirty bitmaps. They take 96M for each terabyte of a target, are all ones from
//! the start, and nothing looks at them again but a device's DMA.

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Child;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::{GIB, MIB, PAGE};

/// The smallest target whose bitmaps are paged out. Below this, the saving is not worth the faults
/// on QEMU's other memory, which is paged out with them.
pub const MIN_TARGET: u64 = 4 * GIB;
/// The most bytes to advise at once, since one call of `process_madvise` takes under 2G.
const PIECE: usize = GIB as usize;
/// How much QEMU may fill before it has to wait for that to be paged out.
const BATCH: u64 = 64 * MIB;
const INTERVAL: Duration = Duration::from_millis(50);
/// QEMU has three bitmaps, with a bit for each page.
const BYTES_PER_BITMAP_BYTE: u64 = 8 * PAGE / 3;
/// How long the bitmaps of a restored target stay, if there is room. Paging them out takes longer
/// than the rest of a restore, and a short run need never do it.
const RESPITE: Duration = Duration::from_secs(30);

/// Pages the bitmaps out as QEMU makes them, until it has set up all `memory` bytes of the target's
/// RAM. That only saves memory, so a failure is no reason to end the run or to try again.
pub fn follow(qemu: &Child, memory: u64, is_restored: bool) {
    let id = qemu.id();
    let room = Counters::meminfo().map_or(0, |meminfo| meminfo.get("MemAvailable") / 3);
    let may_wait = is_restored && memory / BYTES_PER_BITMAP_BYTE < room;
    if let Ok(pidfd) = pidfd_open(Pid::from_child(qemu), PidfdFlags::empty()) {
        thread::spawn(move || {
            thread::sleep(if may_wait { RESPITE } else { Duration::ZERO });
            page_out_in_batches(id, &pidfd, memory)
        });
    }
}

fn page_out_in_batches(qemu: u32, pidfd: &OwnedFd, memory: u64) -> io::Result<()> {
    let status = || Counters::read(format!("/proc/{qemu}/status"));
    let mut left = 0;
    loop {
        thread::sleep(INTERVAL);
        let now = status()?;
        let is_due = now.get("RssAnon") > left + BATCH;
        // This spares most readings of `smaps`, each of which walks QEMU's page tables.
        if !is_due && now.get("VmSize") < memory {
            continue;
        }
        let smaps = fs::read_to_string(format!("/proc/{qemu}/smaps"))?;
        let (ram, others) = anonymous_mappings(&smaps);
        if ram >= memory {
            page_out(pidfd, others);
            return Ok(());
        }
        if is_due {
            // The target has not started, so its clock cannot see this.
            pidfd_send_signal(pidfd, Signal::STOP)?;
            page_out(pidfd, others);
            pidfd_send_signal(pidfd, Signal::CONT)?;
            left = status()?.get("RssAnon");
        }
    }
}

/// QEMU gives its bitmaps no name, so this takes all of its anonymous mappings but the target's RAM.
fn page_out(pidfd: &OwnedFd, others: Vec<Range<usize>>) {
    let pieces = |all: Range<usize>| {
        all.clone().step_by(PIECE).map(move |start| (start, PIECE.min(all.end - start)))
    };
    for (start, iov_len) in others.into_iter().flat_map(pieces) {
        let range = libc::iovec { iov_base: start as *mut _, iov_len };
        let (fd, advice) = (pidfd.as_raw_fd(), libc::MADV_PAGEOUT);
        // It needs CAP_SYS_NICE. Without that, they stay until the platform runs short.
        // SAFETY: the kernel reads one `iovec`, whose addresses are another process's.
        unsafe { libc::syscall(libc::SYS_process_madvise, fd, &range, 1usize, advice, 0) };
    }
}

/// Parses `smaps` for anonymous mappings. Returns the total size of those that are marked for huge
/// pages, as a target's RAM is, and the address ranges of the others.
fn anonymous_mappings(smaps: &str) -> (u64, Vec<Range<usize>>) {
    let (mut ram, mut others, mut current) = (0, Vec::new(), None);
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [range, "rw-p", _, _, "0"] => current = addresses(range),
            ["VmFlags:", ref flags @ ..] => match current.take() {
                Some(range) if flags.contains(&"hg") => ram += range.len() as u64,
                range => others.extend(range),
            },
            _ => {}
        }
    }
    (ram, others)
}

fn addresses(range: &str) -> Option<Range<usize>> {
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nameless_mappings_go_and_never_the_targets_ram() {
        let smaps = "1000-2000 rw-p 00000000 00:00 0    [heap]\nRss: 4 kB\nVmFlags: rd wr\n\
                     3000-5000 rw-p 00000000 00:00 0 \nRss: 8 kB\nVmFlags: rd wr\n\
                     5000-6000 rw-p 00001000 fe:00 77 /usr/lib/a b\nVmFlags: rd wr\n\
                     200000-600000 rw-p 00000000 00:00 0\nVmFlags: rd wr dc hg\n";
        let (ram, others) = anonymous_mappings(smaps);
        assert_eq!((ram, others.len(), &others[0]), (4 << 20, 1, &(0x3000..0x5000)));
    }
}
