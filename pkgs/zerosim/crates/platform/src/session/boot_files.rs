//! Holds a target's kernel and initramfs, or its saved devices, in memory until it has started.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{MemfdFlags, memfd_create};
use zerosim_model::protocol::BootFile;

use crate::qemu_args::target::{DEVICES_FD, INITRAMFS_FD, KERNEL_FD};

pub struct BootFiles([File; 3]);

impl BootFiles {
    pub fn new() -> io::Result<Self> {
        let make = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
        Ok(Self([make("kernel")?, make("initramfs")?, make("devices")?]))
    }

    pub fn append(&self, file: BootFile, piece: &[u8]) -> io::Result<()> {
        (&self.0[file as usize]).write_all(piece)
    }

    pub fn file(&self, file: BootFile) -> io::Result<File> {
        self.0[file as usize].try_clone()
    }

    pub fn for_qemu(&self) -> io::Result<Vec<(RawFd, OwnedFd)>> {
        let pairs = [KERNEL_FD, INITRAMFS_FD, DEVICES_FD].into_iter().zip(&self.0);
        pairs.map(|(fd, file)| Ok((fd, file.try_clone()?.into()))).collect()
    }

    /// Frees their memory, although QEMU keeps them open. A target is never booted twice.
    pub fn discard(&self) {
        self.0.iter().for_each(|file| drop(file.set_len(0)));
    }
}
