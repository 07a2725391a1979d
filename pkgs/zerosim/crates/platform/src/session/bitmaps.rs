//! Pages out QEMU's dirty bitmaps. They take 96M for each terabyte of a target, are all ones from
//! the start, and nothing looks at them again but a device's DMA.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{fs, io};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use zerosim_shared::size::GIB;

/// The smallest target whose bitmaps are paged out. Below this, the saving is not worth the faults
/// on QEMU's other memory, which is paged out with them.
pub const MIN_TARGET: u64 = 4 * GIB;
/// The most bytes to advise at once, since one call of `process_madvise` takes under 2G.
const PIECE: usize = GIB as usize;

/// Pages the bitmaps out. QEMU gives them no name, so this takes all of its anonymous mappings
/// other than the target's RAM. Returns false if QEMU has yet to set up all `memory` bytes of that.
pub fn page_out(qemu: u32, memory: u64) -> io::Result<bool> {
    let (ram, others) = anonymous_mappings(&fs::read_to_string(format!("/proc/{qemu}/smaps"))?);
    if ram < memory {
        return Ok(false);
    }
    let pid = Pid::from_raw(qemu as i32).ok_or(io::ErrorKind::InvalidInput)?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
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
    Ok(true)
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
