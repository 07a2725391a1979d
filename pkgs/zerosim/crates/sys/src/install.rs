//! Finds the files that are installed with the command, in `lib/0sim` beside its `bin`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("{} is missing; install all of 0sim, with `make install` or from its flake", .0.display())]
    Missing(PathBuf),
    #[error("this installation has no QEMU, and qemu-system-x86_64 is not on PATH")]
    NoQemu,
    #[error("ZEROSIM_QEMU names {}, which is not a program", .0.display())]
    NamedQemu(PathBuf),
}

/// Returns the path of this program. The path is usable even if an upgrade or a build has replaced
/// the file since the program started, as can happen during a long sweep.
pub fn program() -> std::io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    let replaced = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    Ok(replaced.map_or(path.clone(), |name| OsStr::from_bytes(name).into()))
}

pub struct Install {
    root: PathBuf,
}

impl Install {
    pub fn locate() -> std::io::Result<Self> {
        let root = match std::env::var_os("ZEROSIM_LIB") {
            Some(root) => root.into(),
            None => program()?.with_file_name("../lib/0sim"),
        };
        Ok(Self { root })
    }

    pub fn guest(&self) -> Result<PathBuf, InstallError> {
        self.find("guest")
    }

    pub fn agent(&self) -> Result<PathBuf, InstallError> {
        self.find("guest/libexec/0sim-agent")
    }

    pub fn stock_kernel(&self) -> Result<PathBuf, InstallError> {
        self.find("guest/boot/vmlinuz")
    }

    pub fn platform_kernel(&self) -> Result<PathBuf, InstallError> {
        self.find("platform/bzImage")
    }

    /// Returns the platform's initrd, if there is one. Only a kernel with modules needs it, and
    /// ours has none.
    pub fn platform_initrd(&self) -> Option<PathBuf> {
        self.find("platform/initrd").ok()
    }

    pub fn platform_root(&self) -> Result<PathBuf, InstallError> {
        self.find("platform/root.squashfs")
    }

    /// Returns the QEMU that was installed with 0sim. An installation from Nix has none, and puts
    /// nixpkgs' QEMU on `PATH` instead.
    pub fn qemu(&self) -> Option<PathBuf> {
        self.find("qemu/bin/qemu-system-x86_64").ok()
    }

    fn find(&self, part: impl AsRef<Path>) -> Result<PathBuf, InstallError> {
        let path = self.root.join(part);
        path.canonicalize().map_err(|_| InstallError::Missing(path))
    }
}
