//! Finds a target's kernel in a bzImage, a built tree or a Debian package, along with the modules
//! that the agent loads.

mod cache;
mod elf;
mod image;
mod modules;
mod package;
#[cfg(test)]
mod samples;
pub mod symbols;
mod tree;

use std::io;
use std::path::{Path, PathBuf};

use image::Image;
use tree::Tree;
use zerosim_model::settings::Kernel;

#[derive(Clone, Copy, Default)]
pub struct Devices {
    pub disk: bool,
    pub network: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("this folder has no arch/x86/boot/bzImage; is it a built kernel tree?")]
    NotBuilt,
    #[error("this is an ELF file, such as vmlinux; use arch/x86/boot/bzImage")]
    Elf,
    #[error("this is not a bzImage or a Debian package")]
    NotAnImage,
    #[error("this is a 32-bit kernel")]
    Not64Bit,
    #[error("this bzImage is cut short, at {actual} of {expected} bytes")]
    Truncated { actual: u64, expected: u64 },
    #[error("cannot read its module {}: {}", .0.display(), .1)]
    Module(PathBuf, io::Error),
    #[error("its module {0} is not built; run `make modules`")]
    ModuleNotBuilt(String),
    #[error("its module {name} was built for {found}, not for {release}; run `make modules`")]
    StaleModule { name: String, found: String, release: String },
    #[error("this package is cut short, at {0} bytes")]
    TruncatedPackage(u64),
    #[error("this is a meta package, with no kernel of its own; use {0}")]
    MetaPackage(String),
    #[error("{0} has only debug symbols; use the linux-image package without -dbg")]
    DebugPackage(String),
    #[error("{0} has only headers; use the linux-image package")]
    HeadersPackage(String),
    #[error("this package is for {0}, not amd64")]
    ForeignPackage(String),
    #[error("this package has {0} kernels in /boot, not one; use a linux-image package")]
    NotOneKernel(usize),
    #[error("the kernel in this package: {0}")]
    Packaged(Box<Self>),
    #[error("unpacking a Debian package needs dpkg-deb; install dpkg")]
    NoDpkgDeb,
    #[error("indexing its modules needs depmod; install kmod")]
    NoDepmod,
    #[error("{0:#}")]
    Tool(anyhow::Error),
    #[error("there is no cache to stage it in; set XDG_CACHE_HOME or HOME")]
    NoCache,
    #[error("cannot stage it in {}: {}", .0.display(), .1)]
    Cache(PathBuf, io::Error),
}

/// Returns the file that changes whenever the kernel at `path` does: a tree's image, or else `path`
/// itself.
pub fn main_file(path: &Path) -> Result<PathBuf, KernelError> {
    Ok(Tree::at(path)?.map_or(path.into(), |tree| tree.image()))
}

/// Finds the image, modules and symbols of the kernel at `path`.
///
/// A tree's or a package's own modules come first, and are staged in a cache. Others are sought
/// near the image, as from `/boot`, then on this machine and in `guest`.
pub fn inspect(path: &Path, guest: &Path, devices: Devices) -> Result<Kernel, KernelError> {
    let path = path.canonicalize()?;
    let tree = Tree::at(&path)?;
    let image = match &tree {
        Some(tree) => Image::open(&tree.image())?,
        None if package::is_one(&path)? => Image::open(&package::stage(&path)?)?,
        None => Image::open(&path)?,
    };

    let wanted = modules::wanted(devices);
    let installed = modules::installed(&image, guest);
    let folder = match tree.as_ref().map(|tree| tree.stage_modules(&image, &wanted)) {
        // Fall back to installed modules, as a tree may have been cleaned since
        // `make modules_install`.
        Some(Err(KernelError::ModuleNotBuilt(_) | KernelError::StaleModule { .. }))
            if installed.is_some() =>
        {
            installed
        }
        staged => staged.transpose()?.flatten().or(installed),
    };
    let modules = folder.as_ref().map(|folder| modules::resolve(folder, &wanted)).transpose()?;

    let debug = format!("/usr/lib/debug/boot/vmlinux-{}", image.release).into();
    let vmlinux = (tree.iter().map(Tree::vmlinux).chain([debug]))
        .filter_map(|path| path.canonicalize().ok())
        .find(|path| elf::Elf::open(path).is_ok_and(|elf| elf.has_symbols()));
    Ok(Kernel {
        image: image.path.into(),
        release: image.release,
        modules: modules.unwrap_or_default(),
        modules_dir: folder.map(Into::into),
        vmlinux: vmlinux.map(Into::into),
    })
}

#[cfg(test)]
mod tests {
    use super::samples::{RELEASE, folder, image, put, vmlinux};
    use super::*;

    fn inspect(path: &Path, guest: &Path) -> Kernel {
        super::inspect(path, guest, Devices::default()).unwrap()
    }

    #[test]
    fn an_image_takes_the_modules_near_it_before_the_guests() {
        let (_keep, root) = folder();
        let path = put(&root, "own/boot/vmlinuz", image(RELEASE));
        assert_eq!(inspect(&path, &root.join("guest")).modules_dir, None);
        for place in ["guest", "own/usr", "own"] {
            let modules = root.join(place).join("lib/modules").join(RELEASE);
            put(&modules, "modules.dep", "9p.ko:\n");
            let module = put(&modules, "9p.ko", "");
            let kernel = inspect(&path, &root.join("guest"));
            assert_eq!(kernel.modules, [module]);
            assert_eq!(kernel.modules_dir, Some(modules.into()));
        }
    }

    #[test]
    fn a_tree_and_its_image_give_its_vmlinux() {
        let (_keep, root) = folder();
        let path = put(&root, "arch/x86/boot/bzImage", image(RELEASE));
        put(&root, "vmlinux", "not ELF");
        assert_eq!(inspect(&root, &root).vmlinux, None);
        let symbols = put(&root, "vmlinux", vmlinux(RELEASE));
        for path in [&root, &path] {
            assert_eq!(inspect(path, &root).vmlinux, Some(symbols.clone().into()));
        }
    }

    #[test]
    fn a_cleaned_tree_takes_its_installed_modules() {
        let (_keep, root) = folder();
        put(&root, "arch/x86/boot/bzImage", image(RELEASE));
        put(&root, ".config", "CONFIG_9P_FS=m\n");
        assert!(super::inspect(&root, &root, Devices::default()).is_err());
        put(&root, &format!("lib/modules/{RELEASE}/modules.dep"), "");
        assert!(inspect(&root, &root).modules_dir.is_some());
    }
}
