//! The disk under thin swap: finds it, and tells whether it may be written.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use zerosim_model::limits::MIN_DISK;
use zerosim_shared::size::{MIB, Size};
use zerosim_sys::tool::call;

/// How long to wait for the disk to appear or to grow. At boot, udev may not have named it yet.
const PATIENCE: Duration = Duration::from_secs(30);
const PROBES: u64 = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Blank,
    Ours,
    /// The disk holds other data, which the settings allow us to destroy.
    ToWipe,
}

pub struct Disk {
    /// The disk's path as the settings give it, which may be a link.
    name: PathBuf,
    pub device: PathBuf,
}

impl Disk {
    pub fn find(name: &Path) -> Result<Self> {
        wait_until(|| name.exists());
        let device = name.canonicalize().with_context(|| format!("no disk {}", name.display()))?;
        let is_disk = device.metadata()?.file_type().is_block_device();
        ensure!(is_disk, "{} is not a disk or a partition", name.display());
        Ok(Self { name: name.into(), device })
    }

    pub fn wait_for_size(&self, bytes: u64) -> Result<()> {
        let size = || File::open(&self.device)?.seek(SeekFrom::End(0));
        wait_until(|| size().is_ok_and(|size| size >= bytes));
        ensure!(size()? >= bytes, "{} has not grown to {}", self.name.display(), Size(bytes));
        Ok(())
    }

    /// Reads the disk, and refuses one that holds anything but our swap, unless `wipe` is set.
    /// `foreign_in_lvm` tells what a disk with an LVM label holds that is not ours.
    pub fn inspect(
        &self,
        wipe: bool,
        foreign_in_lvm: fn(&Self) -> Result<Option<String>>,
    ) -> Result<Contents> {
        let name = self.name.display();
        let is_blank = self.is_blank()?;
        let found = match &super::signatures(&self.device)?[..] {
            [] if is_blank => return Ok(Contents::Blank),
            [] => "data of no known kind".into(),
            [only] if only == "LVM2_member" => match foreign_in_lvm(self)? {
                Some(found) => found,
                None => return Ok(Contents::Ours),
            },
            [first, ..] => first.clone(),
        };
        ensure!(wipe, "{name} holds {found}, and was left alone; set swap.wipe to destroy that");
        Ok(Contents::ToWipe)
    }

    pub fn is_blank(&self) -> Result<bool> {
        let name = self.name.display();
        let mut file = File::open(&self.device).with_context(|| format!("cannot read {name}"))?;
        let size = Size(file.seek(SeekFrom::End(0))?);
        ensure!(size.0 >= MIN_DISK, "{name} has {size}, and swap needs {}", Size(MIN_DISK));
        is_blank(&file, size.0).with_context(|| format!("cannot read {name}"))
    }

    /// Whether another device, such as a volume, is active on it.
    pub fn is_held(&self) -> bool {
        fs::read_dir(self.sysfs().join("holders")).is_ok_and(|mut holders| holders.next().is_some())
    }

    fn sysfs(&self) -> PathBuf {
        Path::new("/sys/class/block").join(self.device.file_name().unwrap_or_default())
    }

    pub fn wipe(&self) -> Result<()> {
        // This fails if the disk or a partition of it is mounted, or is part of another device.
        let claim = File::options().read(true).custom_flags(libc::O_EXCL).open(&self.device);
        drop(
            claim
                .with_context(|| format!("{} is in use, and was not wiped", self.name.display()))?,
        );
        call(Command::new("wipefs").arg("--all").arg(&self.device)).map(drop)
    }

    /// Marks the disk as one that does not rotate. A volume on it inherits the mark, and swap gives
    /// space back only to such a disk.
    pub fn deny_rotation(&self) -> Result<()> {
        let entry = self.sysfs();
        let whole = if entry.join("partition").exists() { entry.join("..") } else { entry };
        let flag = whole.join("queue/rotational");
        fs::write(&flag, "0").with_context(|| format!("cannot set {}", flag.display()))
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(100));
    }
}

/// Whether a disk seems to hold only zeros. It reads both ends, where headers lie, and samples the
/// rest for data that has no header, such as encrypted data.
fn is_blank(file: &File, size: u64) -> std::io::Result<bool> {
    let probes = (1..PROBES).map(|index| (size / PROBES * index, 4096));
    for (offset, length) in [(0, MIB), (size - MIB, MIB)].into_iter().chain(probes) {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset)?;
        if bytes.iter().fold(0, |bits, byte| bits | byte) != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_byte_at_either_end_or_in_the_middle_is_not_blank() {
        let size = 256 * MIB;
        for offset in [0, 64 << 10, size / 2, size - 1] {
            let file = tempfile::tempfile().unwrap();
            file.set_len(size).unwrap();
            assert!(is_blank(&file, size).unwrap());
            file.write_all_at(b"x", offset).unwrap();
            assert!(!is_blank(&file, size).unwrap(), "{offset}");
        }
    }
}
