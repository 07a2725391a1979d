//! A target's RAM, as zbit hands it over. The numbers and layouts are those of `linux/zbit.h`.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use libc::{_IOW, _IOWR, Ioctl};

const PR_OPEN_ZBIT: libc::c_int = 0x5a42_4955;
const ZBIT_IO: u32 = b'Z' as u32;
const ZBIT_EXPORT: Ioctl = _IOWR::<Transfer>(ZBIT_IO, 0x70);
const ZBIT_ATTACH: Ioctl = _IOW::<Transfer>(ZBIT_IO, 0x71);
const ZBIT_AWAIT: Ioctl = _IOWR::<Transfer>(ZBIT_IO, 0x72);
const ZBIT_SUPPLY: Ioctl = _IOW::<Transfer>(ZBIT_IO, 0x73);

const EXTENT: u64 = 2 << 20;
pub const MAX_PIECE: usize = 136 + (32 << 10) + EXTENT as usize;

#[repr(C)]
#[derive(Default)]
struct Transfer {
    addr: u64,
    end: u64,
    buf: u64,
    len: u64,
}

/// The RAM of one node.
#[derive(Debug, PartialEq)]
struct Block {
    /// Where QEMU has it.
    start: u64,
    extents: Range<u64>,
}

impl Block {
    fn address(&self, extent: u64) -> u64 {
        self.start + (extent - self.extents.start) * EXTENT
    }

    fn extent(&self, address: u64) -> Option<u64> {
        Some(self.extents.start + address.checked_sub(self.start)? / EXTENT)
            .filter(|extent| self.extents.contains(extent))
    }
}

/// Finds the blocks that `qemu_args::numa` has named, in the answer to `info ramblock`.
fn blocks(table: &str) -> Vec<Block> {
    let number = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let row = |line: &str| {
        let [name, _, _, _, size, _, start, _] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let node = name.trim_start_matches("/objects/").strip_prefix("ram")?;
        let node: u32 = if node.is_empty() { 0 } else { node.parse().ok()? };
        Some((node, number(start)?, number(size)? / EXTENT))
    };
    let (mut rows, mut next): (Vec<_>, _) = (table.lines().filter_map(row).collect(), 0);
    rows.sort_unstable();
    let block = |(_, start, count)| {
        next += count;
        Block { start, extents: next - count..next }
    };
    rows.into_iter().map(block).collect()
}

pub struct Ram {
    file: OwnedFd,
    blocks: Vec<Block>,
}

impl Ram {
    pub fn open(process: &OwnedFd, ramblocks: &str) -> Result<Self> {
        let blocks = blocks(ramblocks);
        ensure!(!blocks.is_empty(), "QEMU does not tell where the RAM is; it is too old");
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::prctl(PR_OPEN_ZBIT, process.as_raw_fd() as u64, 0u64, 0u64, 0u64) };
        if fd < 0 {
            return Err(io::Error::last_os_error()).context(
                "the platform's kernel does not hand memory over; if it is old, reboot it",
            );
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self { file: unsafe { OwnedFd::from_raw_fd(fd) }, blocks })
    }

    /// # Safety
    /// The kernel may use `transfer.len` bytes at `transfer.buf` as `request` says.
    unsafe fn call(&self, request: Ioctl, mut transfer: Transfer) -> io::Result<Transfer> {
        // SAFETY: `transfer` outlives the call, and the caller answers for its buffer.
        while unsafe { libc::ioctl(self.file.as_raw_fd(), request, &mut transfer) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(transfer)
    }

    /// Passes the piece of each extent that is not empty to `take`, in order.
    pub fn export(&self, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0u8; MAX_PIECE];
        for block in &self.blocks {
            let (mut addr, end) = (block.start, block.address(block.extents.end));
            while addr < end {
                let (buf, len) = (buffer.as_mut_ptr() as u64, MAX_PIECE as u64);
                // SAFETY: the buffer is ours to write, and that long.
                let piece = unsafe { self.call(ZBIT_EXPORT, Transfer { addr, end, buf, len }) }
                    .context("cannot read the target's memory")?;
                let Some(extent) = block.extent(piece.addr).filter(|_| piece.len > 0) else {
                    break;
                };
                take(extent, &buffer[..piece.len as usize])?;
                addr = piece.addr + EXTENT;
            }
        }
        Ok(())
    }

    /// Has these extents asked for when they are first needed.
    pub fn attach(&self, extents: &Range<u64>) -> Result<()> {
        let total = self.blocks.last().map_or(0, |block| block.extents.end);
        ensure!(extents.end <= total, "the checkpoint has more memory than its target");
        for block in &self.blocks {
            let part = extents.start.max(block.extents.start)..extents.end.min(block.extents.end);
            if !part.is_empty() {
                let (addr, end) = (block.address(part.start), block.address(part.end));
                // SAFETY: it takes no buffer.
                unsafe { self.call(ZBIT_ATTACH, Transfer { addr, end, ..Default::default() }) }
                    .context("cannot attach the checkpoint's memory")?;
            }
        }
        Ok(())
    }

    /// Waits until an extent is needed. Returns `None` once QEMU has ended.
    pub fn wanted(&self) -> Option<u64> {
        // SAFETY: it takes no buffer.
        let address = unsafe { self.call(ZBIT_AWAIT, Transfer::default()) }.ok()?.addr;
        self.blocks.iter().find_map(|block| block.extent(address))
    }

    pub fn supply(&self, extent: u64, piece: &[u8]) -> io::Result<()> {
        let block = self.blocks.iter().find(|block| block.extents.contains(&extent));
        let addr = block.ok_or(io::ErrorKind::InvalidInput)?.address(extent);
        let (buf, len) = (piece.as_ptr() as u64, piece.len() as u64);
        // SAFETY: the kernel only reads the piece.
        unsafe { self.call(ZBIT_SUPPLY, Transfer { addr, end: 0, buf, len }) }.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_are_counted_in_order_and_firmware_is_left_out() {
        let table = "Block Name PSize Offset Used Total HVA RO\r\n\
                     ram10 4 KiB 0x0 0x600000 0x600000 0x7f0000000000 rw\r\n\
                     ram2 4 KiB 0x600000 0x400000 0x400000 0x7e0000000000 rw\r\n\
                     pc.bios 4 KiB 0xa00000 0x40000 0x40000 0x7d0000000000 rw\r\n";
        let blocks = blocks(table);
        assert_eq!(blocks[0], Block { start: 0x7e00_0000_0000, extents: 0..2 });
        assert_eq!(blocks[1..], [Block { start: 0x7f00_0000_0000, extents: 2..5 }]);
        assert_eq!(blocks[1].extent(blocks[1].address(4)), Some(4));
        assert_eq!(blocks[1].extent(blocks[1].address(5)), None);
    }
}
