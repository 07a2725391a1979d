//! Checks a bzImage, reads its release, and unpacks the kernel in it.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{KernelError, compression};

/// The largest size of a bzImage's real-mode part, which holds its header and version.
const MAX_SETUP: u64 = 64 << 10;

pub struct Image {
    pub path: PathBuf,
    pub release: String,
    /// Where the compressed kernel is in the file.
    pub payload: Range<usize>,
}

impl Image {
    pub fn open(path: &Path) -> Result<Self, KernelError> {
        let path = path.canonicalize()?;
        // Opening a FIFO would wait for a writer.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(KernelError::NotAnImage);
        }
        let mut setup = Vec::new();
        File::open(&path)?.take(MAX_SETUP).read_to_end(&mut setup)?;
        let release = read_release(&setup, metadata.len())?;
        Ok(Self { path, release, payload: payload(&setup).unwrap_or_default() })
    }

    /// Returns `lib/modules/RELEASE`, or `None` if the release is not a plain name and could lead
    /// elsewhere.
    pub fn modules_path(&self) -> Option<PathBuf> {
        let is_name = Path::new(&self.release).file_name() == Some(self.release.as_ref());
        is_name.then(|| Path::new("lib/modules").join(&self.release))
    }

    /// Returns the name that a package gives to a file of this kernel, such as its `config`.
    pub fn packaged_name(&self, kind: &str) -> String {
        format!("{kind}-{}", self.release.replace('/', "_"))
    }

    /// Returns the ELF file that the image unpacks when it boots.
    pub fn unpack(&self) -> anyhow::Result<Vec<u8>> {
        let image = fs::read(&self.path)?;
        compression::unpack(
            image.get(self.payload.clone()).context("its header points outside it")?,
        )
    }
}

/// Checks a bzImage whose file has `actual` bytes, and returns its release. The offsets are those
/// of the x86 boot protocol's setup header.
fn read_release(setup: &[u8], actual: u64) -> Result<String, KernelError> {
    if setup.starts_with(b"\x7fELF") {
        return Err(KernelError::Elf);
    }
    if setup.len() < 0x240 || &setup[0x202..0x206] != b"HdrS" {
        return Err(KernelError::NotAnImage);
    }
    let field = |offset, bytes| header_field(setup, offset, bytes).unwrap_or_default();
    let (setup_sectors, paragraphs) = (field(0x1f1, 1), field(0x1f4, 4));
    let (protocol, version_offset, load_flags) =
        (field(0x206, 2), field(0x20e, 2), field(0x236, 2));

    if protocol >= 0x20c && load_flags & 1 == 0 {
        return Err(KernelError::Not64Bit);
    }
    // The header counts 16-byte paragraphs, and the last may be partial.
    let expected = (setup_sectors + 1) * 512 + paragraphs * 16;
    if actual + 16 <= expected {
        return Err(KernelError::Truncated { actual, expected });
    }
    let version = setup.get(version_offset as usize + 0x200..).unwrap_or_default();
    Ok(version.iter().take_while(|byte| byte.is_ascii_graphic()).map(|&b| char::from(b)).collect())
}

fn payload(setup: &[u8]) -> Option<Range<usize>> {
    let field = |offset, bytes| Some(header_field(setup, offset, bytes)? as usize);
    let (setup_sectors, offset, length) = (field(0x1f1, 1)?, field(0x248, 4)?, field(0x24c, 4)?);
    let start = (setup_sectors + 1) * 512 + offset;
    Some(start..start + length)
}

fn header_field(setup: &[u8], offset: usize, bytes: usize) -> Option<u64> {
    let field = setup.get(offset..offset + bytes)?;
    Some(field.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::samples::image;

    #[test]
    fn the_header_gives_the_release_or_the_fault() {
        assert_eq!(read_release(&image("6.12.1-rc"), 2048).unwrap(), "6.12.1-rc");
        assert!(matches!(
            read_release(&image("6.12.1-rc"), 1024),
            Err(KernelError::Truncated { .. })
        ));
        assert!(matches!(
            read_release(&image("6.12.1-rc")[..0x210], 2048),
            Err(KernelError::NotAnImage)
        ));
        let mut narrow = image("6.12.1-rc");
        narrow[0x236] = 0;
        assert!(matches!(read_release(&narrow, 2048), Err(KernelError::Not64Bit)));
    }

    #[test]
    fn a_release_names_one_folder_or_none() {
        let path = |release: &str| {
            Image { path: "".into(), release: release.into(), payload: 0..0 }.modules_path()
        };
        assert_eq!(path("6.12.1+"), Some("lib/modules/6.12.1+".into()));
        for release in ["", ".", "..", "/etc", "6/../..", "6/"] {
            assert_eq!(path(release), None);
        }
    }
}
