//! Holds a target's kernel and initramfs, which the run sends, in memory until it has booted.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{MemfdFlags, memfd_create};
use zerosim_model::protocol::BootFile;

use crate::qemu_args::target::{INITRAMFS_FD, KERNEL_FD};

pub struct BootFiles([File; 2]);

impl BootFiles {
    pub fn new() -> io::Result<Self> {
        let make = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
        Ok(Self([make("kernel")?, make("initramfs")?]))
    }

    pub fn append(&self, file: BootFile, piece: &[u8]) -> io::Result<()> {
        (&self.0[file as usize]).write_all(piece)
    }

    pub fn for_qemu(&self) -> io::Result<[(RawFd, OwnedFd); 2]> {
        let file = |file: BootFile| self.0[file as usize].try_clone().map(OwnedFd::from);
        Ok([(KERNEL_FD, file(BootFile::Kernel)?), (INITRAMFS_FD, file(BootFile::Initramfs)?)])
    }

    /// Frees their memory, although QEMU keeps them open. A target is never booted twice.
    pub fn discard(&self) {
        self.0.iter().for_each(|file| drop(file.set_len(0)));
    }
}
