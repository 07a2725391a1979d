//! A target's kernel: checks the image, and finds the modules that the agent needs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const NEEDED_MODULES: &str = include_str!("../../guest/modules");

/// The real-mode part of a bzImage, which holds its header and version, is no larger.
const MAX_SETUP: u64 = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub image: OsString,
    pub release: String,
    /// In the order to load them.
    pub modules: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("this folder has no arch/x86/boot/bzImage; is it a built kernel tree?")]
    NotBuilt,
    #[error("this is an ELF file, such as vmlinux; use arch/x86/boot/bzImage")]
    Elf,
    #[error("this is not a bzImage")]
    NotAnImage,
    #[error("this is a 32-bit kernel")]
    Not64Bit,
    #[error("this bzImage is cut short, at {actual} of {expected} bytes")]
    Truncated { actual: u64, expected: u64 },
    #[error("cannot read its module {}: {}", .0.display(), .1)]
    Module(PathBuf, io::Error),
}

impl Kernel {
    /// Modules are sought near the image, as from `/boot`, then on this machine and in `guest`.
    pub fn inspect(path: &Path, guest: &Path) -> Result<Self, KernelError> {
        let image = if path.is_dir() {
            path.join("arch/x86/boot/bzImage").canonicalize().map_err(|_| KernelError::NotBuilt)?
        } else {
            path.canonicalize()?
        };
        // Opening a FIFO would wait for a writer.
        let metadata = image.metadata()?;
        if !metadata.is_file() {
            return Err(KernelError::NotAnImage);
        }
        let mut setup = Vec::new();
        File::open(&image)?.take(MAX_SETUP).read_to_end(&mut setup)?;
        let release = read_release(&setup, metadata.len())?;

        let roots =
            [image.with_file_name(".."), image.with_file_name("../usr"), "/".into(), guest.into()];
        let mut modules = Vec::new();
        for folder in roots.map(|root| root.join("lib/modules").join(&release)) {
            if let Ok(dependencies) = fs::read_to_string(folder.join("modules.dep")) {
                for module in load_order(&dependencies) {
                    let path = folder.join(module);
                    let real = path.canonicalize().map_err(|e| KernelError::Module(path, e))?;
                    modules.push(real.into());
                }
                break;
            }
        }
        Ok(Self { image: image.into(), release, modules })
    }
}

/// The offsets are those of the x86 boot protocol's setup header.
fn read_release(setup: &[u8], actual: u64) -> Result<String, KernelError> {
    if setup.starts_with(b"\x7fELF") {
        return Err(KernelError::Elf);
    }
    if setup.len() < 0x240 || &setup[0x202..0x206] != b"HdrS" {
        return Err(KernelError::NotAnImage);
    }
    let field = |offset: usize, bytes: usize| {
        setup[offset..offset + bytes].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let (setup_sectors, paragraphs) = (field(0x1f1, 1), field(0x1f4, 4));
    let (protocol, version_offset, load_flags) =
        (field(0x206, 2), field(0x20e, 2), field(0x236, 2));

    if protocol >= 0x20c && load_flags & 1 == 0 {
        return Err(KernelError::Not64Bit);
    }
    // The last paragraph may be partial.
    let expected = (setup_sectors + 1) * 512 + paragraphs * 16;
    if actual + 16 <= expected {
        return Err(KernelError::Truncated { actual, expected });
    }
    let version = setup.get(version_offset as usize + 0x200..).unwrap_or_default();
    Ok(version.iter().take_while(|byte| byte.is_ascii_graphic()).map(|&b| char::from(b)).collect())
}

/// A line of `modules.dep` has a module and then all that it needs, the most basic last.
fn load_order(dependencies: &str) -> Vec<&str> {
    let mut order = Vec::new();
    for (module, needs) in dependencies.lines().filter_map(|line| line.split_once(':')) {
        let name = module.rsplit('/').next().and_then(|file| file.split('.').next());
        if name.is_some_and(|name| NEEDED_MODULES.lines().any(|needed| needed == name)) {
            for path in needs.split_whitespace().rev().chain([module]) {
                if !order.contains(&path) {
                    order.push(path);
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup() -> Vec<u8> {
        let mut setup = vec![0; 1024];
        setup[0x1f1] = 1;
        setup[0x1f4] = 64;
        setup[0x202..0x208].copy_from_slice(b"HdrS\x0f\x02");
        setup[0x20f] = 1;
        setup[0x236] = 1;
        setup[0x300..0x30f].copy_from_slice(b"6.12.1-rc (a@b)");
        setup
    }

    #[test]
    fn the_header_gives_the_release_or_the_fault() {
        assert_eq!(read_release(&setup(), 2048).unwrap(), "6.12.1-rc");
        assert!(matches!(read_release(&setup(), 1024), Err(KernelError::Truncated { .. })));
        assert!(matches!(read_release(&setup()[..0x210], 2048), Err(KernelError::NotAnImage)));
        let mut narrow = setup();
        narrow[0x236] = 0;
        assert!(matches!(read_release(&narrow, 2048), Err(KernelError::Not64Bit)));
    }

    #[test]
    fn modules_load_once_and_after_what_they_need() {
        let dependencies = "fs/9p.ko.xz: net/9pnet.ko.xz fs/netfs.ko.xz\nfs/ext4.ko.xz: fs/jbd2.ko\n\
                            net/9pnet_virtio.ko.xz: net/9pnet.ko.xz fs/netfs.ko.xz\n";
        assert_eq!(
            load_order(dependencies),
            ["fs/netfs.ko.xz", "net/9pnet.ko.xz", "fs/9p.ko.xz", "net/9pnet_virtio.ko.xz"]
        );
    }
}
