//! The files that come with the command, in `lib/0sim` beside its `bin`.

use std::path::{Path, PathBuf};

use crate::limits::Refusal;

pub struct Install {
    root: PathBuf,
}

impl Install {
    pub fn locate() -> std::io::Result<Self> {
        let root = match std::env::var_os("ZEROSIM_LIB") {
            Some(root) => root.into(),
            None => std::env::current_exe()?.with_file_name("../lib/0sim"),
        };
        Ok(Self { root })
    }

    pub fn guest(&self) -> Result<PathBuf, Refusal> {
        self.find("guest")
    }

    pub fn agent(&self) -> Result<PathBuf, Refusal> {
        self.find("guest/libexec/0sim-agent")
    }

    pub fn stock_kernel(&self) -> Result<PathBuf, Refusal> {
        self.find("guest/boot/vmlinuz")
    }

    pub fn platform_kernel(&self) -> Result<PathBuf, Refusal> {
        self.find("platform/bzImage")
    }

    /// Only a kernel with modules needs one, and ours has none.
    pub fn platform_initrd(&self) -> Option<PathBuf> {
        self.find("platform/initrd").ok()
    }

    pub fn platform_root(&self) -> Result<PathBuf, Refusal> {
        self.find("platform/root.squashfs")
    }

    fn find(&self, part: impl AsRef<Path>) -> Result<PathBuf, Refusal> {
        let path = self.root.join(part);
        path.canonicalize().map_err(|_| Refusal::NotInstalled(path))
    }
}
