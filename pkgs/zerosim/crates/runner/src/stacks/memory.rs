//! The target's memory, as one vCPU sees it. Nothing that is read from it is trusted.

use crate::kernel::table::KERNEL_HALF;

pub const PAGE: usize = 4096;

pub trait Memory {
    /// Returns the page that starts at `address`, or `None` if it cannot be read.
    fn page(&mut self, address: u64) -> Option<&[u8; PAGE]>;

    /// Whether this is all of the target's memory, and not a copy of a few parts.
    fn is_whole(&self) -> bool {
        true
    }

    /// Fills `buffer` from the kernel's half of the address space.
    fn fill(&mut self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            if address < KERNEL_HALF {
                return None;
            }
            let offset = address as usize % PAGE;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(PAGE - offset));
            part.copy_from_slice(&self.page(address - offset as u64)?[offset..][..part.len()]);
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Some(())
    }

    /// Reads `length` bytes. The caller must have bounded that.
    fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn u32(&mut self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.fill(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    fn u64(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// Reads up to a NUL, which must be among the first `limit` bytes.
    fn string(&mut self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut string = Vec::new();
        for offset in 0..limit as u64 {
            let mut byte = [0];
            self.fill(address.wrapping_add(offset), &mut byte)?;
            if byte == [0] {
                return Some(string);
            }
            string.extend(byte);
        }
        None
    }
}
