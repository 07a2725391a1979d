//! The contract between a target's agent and the server of the user's files.
//!
//! The agent mounts each tree of files with FUSE. It sends each of the kernel's requests in a frame
//! of its own, after a [`Header`], and waits for a frame with the reply, which has been
//! [`pack`]ed. The reply is empty if the request needs none.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The virtio-serial port that carries the frames.
pub const PORT: &str = "zerosim.files";
/// The tree with all of the user's machine, read-only.
pub const MACHINE: u8 = 0;
/// The tree with the target's part of the result. The shares follow it.
pub const RESULT: u8 = 1;

/// The most bytes that one request reads or writes.
pub const MAX_TRANSFER: usize = 1 << 20;
/// The size of the largest request or reply.
pub const MAX_MESSAGE: usize = MAX_TRANSFER + 4096;

pub struct Header {
    pub tree: u8,
    /// The target's time since 1970, by which the server gives the times of files.
    pub time_of_day: Duration,
}

impl Header {
    pub const SIZE: usize = 9;

    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        let mut bytes = [self.tree; Self::SIZE];
        bytes[1..].copy_from_slice(&(self.time_of_day.as_nanos() as u64).to_le_bytes());
        bytes
    }

    pub fn from_bytes(&[tree, time @ ..]: &[u8; Self::SIZE]) -> Self {
        Self { tree, time_of_day: Duration::from_nanos(u64::from_le_bytes(time)) }
    }
}

/// The last byte of a packed reply says which of these the rest is.
const PLAIN: u8 = 0;
const COMPRESSED: u8 = 1;

/// Compresses a reply if that saves enough. QEMU moves only a page at a time through a port, so
/// decompressing is far quicker than carrying the difference.
pub fn pack(reply: Vec<u8>) -> Vec<u8> {
    let compressed = (reply.len() > 4096).then(|| lz4_flex::block::compress(&reply));
    let (mut packed, form) = match compressed {
        Some(compressed) if compressed.len() < reply.len() * 7 / 8 => (compressed, COMPRESSED),
        _ => (reply, PLAIN),
    };
    packed.push(form);
    packed
}

/// Returns the reply that was packed, which may be put in `buffer`.
pub fn unpack<'a>(packed: &'a [u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    match packed.split_last()? {
        (&PLAIN, reply) => Some(reply),
        (_, compressed) => {
            let length = lz4_flex::block::decompress_into(compressed, buffer).ok()?;
            Some(&buffer[..length])
        }
    }
}

/// Something on the user's machine that is no longer as the target has cached it. A folder is given
/// by its node in FUSE.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Listing {
        folder: u64,
    },
    Entry {
        folder: u64,
        name: OsString,
        /// If it was a plain file, its path from the root.
        file: Option<OsString>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_compressed_only_if_that_pays() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise = std::iter::repeat_with(|| random.u8(..)).take(9000).collect();
        for (reply, most) in [(vec![], 1), (vec![7; 9000], 100), (noise, 9001)] {
            let packed = pack(reply.clone());
            assert!(packed.len() <= most);
            assert_eq!(unpack(&packed, &mut [0; 9000]), Some(&reply[..]));
        }
    }
}
