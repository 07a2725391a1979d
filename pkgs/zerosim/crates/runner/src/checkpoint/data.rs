//! The file that holds the bulk of a checkpoint. Each part of it has its own checksum, so that it
//! can be read and trusted by itself.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;
use zerosim_sys::files;

/// The size into which anything long is cut.
const PIECE: usize = 1 << 20;
/// No blob is longer, not even a chunk of memory that does not compress.
const MAX_BLOB: u32 = 4 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Blob {
    offset: u64,
    length: u32,
    checksum: u64,
}

/// A file's contents, without its holes.
#[derive(Serialize, Deserialize)]
pub struct Sparse {
    length: u64,
    parts: Vec<(u64, Blob)>,
}

pub struct Data {
    file: File,
    length: u64,
}

impl Data {
    /// `file` is new and empty.
    pub(super) fn new(file: File) -> Self {
        Self { file, length: 0 }
    }

    pub(super) fn open(path: &Path, length: u64) -> Result<Self> {
        let file = files::open_plain(path).context("cannot read its data")?;
        let found = file.metadata()?.len();
        ensure!(found >= length, "it is truncated: its data has {found} bytes of {length}");
        Ok(Self { file, length })
    }

    /// Flushes the file to disk, and returns its length.
    pub(super) fn finish(&self) -> io::Result<u64> {
        self.file.sync_all().map(|()| self.length)
    }

    pub fn add(&mut self, bytes: &[u8]) -> io::Result<Blob> {
        self.file.write_all(bytes)?;
        let (length, checksum) = (bytes.len() as u32, XxHash64::oneshot(0, bytes));
        let blob = Blob { offset: self.length, length, checksum };
        self.length += u64::from(length);
        Ok(blob)
    }

    pub fn add_value(&mut self, value: &impl Serialize) -> io::Result<Vec<Blob>> {
        let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
        bytes.chunks(PIECE).map(|piece| self.add(piece)).collect()
    }

    pub fn add_file(&mut self, file: &File) -> io::Result<Sparse> {
        let (length, mut parts, mut at) = (file.metadata()?.len(), Vec::new(), 0);
        let mut buffer = vec![0; PIECE];
        while at < length {
            at = match seek(file, SeekFrom::Data(at)) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            let size = (seek(file, SeekFrom::Hole(at))? - at).min(PIECE as u64);
            file.read_exact_at(&mut buffer[..size as usize], at)?;
            // Not every file system tells its holes.
            if buffer[..size as usize].iter().any(|&byte| byte != 0) {
                parts.push((at, self.add(&buffer[..size as usize])?));
            }
            at += size;
        }
        Ok(Sparse { length, parts })
    }

    pub fn read(&self, &Blob { offset, length, checksum }: &Blob) -> Result<Vec<u8>> {
        let damaged = || format!("the checkpoint's data is damaged, at byte {offset}");
        ensure!(length <= MAX_BLOB, damaged());
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).with_context(damaged)?;
        ensure!(XxHash64::oneshot(0, &bytes) == checksum, damaged());
        Ok(bytes)
    }

    pub fn read_value<T: DeserializeOwned>(&self, blobs: &[Blob]) -> Result<T> {
        let total: u64 = blobs.iter().map(|blob| u64::from(blob.length)).sum();
        ensure!(total <= self.length, "the checkpoint's index is damaged");
        let pieces = blobs.iter().map(|blob| self.read(blob)).collect::<Result<Vec<_>>>()?;
        postcard::from_bytes(&pieces.concat()).context("the checkpoint's data makes no sense")
    }

    /// `file` is empty, or all one hole.
    pub fn read_file(&self, sparse: &Sparse, file: &File) -> Result<()> {
        file.set_len(sparse.length)?;
        sparse
            .parts
            .iter()
            .try_for_each(|(at, blob)| Ok(file.write_all_at(&self.read(blob)?, *at)?))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_file_keeps_its_holes_and_any_changed_byte_is_noticed() {
        let [stored, original, copy] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        original.set_len(1 << 40).unwrap();
        original.write_all_at(b"middle", 1 << 39).unwrap();
        let mut data = Data::new(stored.try_clone().unwrap());
        let sparse = data.add_file(&original).unwrap();
        data.read_file(&sparse, &copy).unwrap();

        let (mut found, metadata) = ([0; 6], copy.metadata().unwrap());
        copy.read_exact_at(&mut found, 1 << 39).unwrap();
        assert_eq!((&found, metadata.len()), (b"middle", 1 << 40));
        assert!(metadata.blocks() < 4096);

        stored.write_all_at(b"x", data.length - 1).unwrap();
        assert!(data.read_file(&sparse, &copy).unwrap_err().to_string().contains("damaged"));
    }
}
