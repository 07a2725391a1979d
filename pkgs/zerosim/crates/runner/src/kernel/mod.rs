//! Finds a target's kernel in a bzImage, a built tree, a package or a distribution's folders, along
//! with the modules that the agent loads, and checks that it has what a target `needs`. The
//! `executable` in an image gives its symbols, for debugging.

mod cache;
mod compression;
mod config;
mod elf;
pub mod executable;
mod image;
mod kallsyms;
mod layout;
mod modules;
mod needs;
mod package;
#[cfg(test)]
pub(crate) mod samples;
mod staging;
pub mod symbols;
pub mod table;
mod tree;

use std::io;
use std::path::{Path, PathBuf};

pub use config::Config;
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
    #[error("this folder has no arch/x86/boot/bzImage and no vmlinuz; is it a built kernel tree?")]
    NotBuilt,
    #[error("this folder has several kernels, so name one of {0}")]
    SeveralKernels(String),
    #[error("its kernel {}: {}", .0.display(), .1)]
    InFolder(PathBuf, Box<Self>),
    #[error("this is an ELF file, such as vmlinux; use arch/x86/boot/bzImage")]
    Elf,
    #[error("this is not a bzImage or a Debian package")]
    NotAnImage,
    #[error("this is a 32-bit kernel; set CONFIG_64BIT")]
    Not64Bit,
    #[error("this bzImage is cut short, at {actual} of {expected} bytes")]
    Truncated { actual: u64, expected: u64 },
    #[error("cannot read its module {}: {}", .0.display(), .1)]
    Module(PathBuf, io::Error),
    #[error("its modules in {} have no index: {}", .0.display(), .1)]
    Unindexed(PathBuf, Box<Self>),
    #[error("cannot unpack its module {}: {:#}", .0.display(), .1)]
    DamagedModule(PathBuf, anyhow::Error),
    #[error("this kernel lacks {options}; run `{command}` in its tree, and build it again")]
    Lacks { options: String, command: String },
    #[error(
        "this kernel has {options} neither built in nor among its modules in {}; \
         run `{command}` in its tree, and build it again",
        .folder.display()
    )]
    LacksModules { options: String, folder: PathBuf, command: String },
    #[error(
        "this kernel does not have {options} built in, and its modules cannot be found; put them \
         in lib/modules/{release} beside the image's folder, or build it again after `{command}`"
    )]
    NoModules { options: String, release: String, command: String },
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

/// Returns the file that changes whenever the kernel at `path` does: a folder's image, or else
/// `path` itself.
pub fn main_file(path: &Path) -> Result<PathBuf, KernelError> {
    match Tree::at(path) {
        Some(tree) => Ok(tree.image()),
        None if path.is_dir() => Ok(layout::image_in(path)?.path),
        None => Ok(path.into()),
    }
}

/// Finds the image, modules and symbols of the kernel at `path`, and refuses one that cannot work.
///
/// A tree's or a package's own modules come first, and are staged in a cache. Others are sought
/// near the image, as from `/boot`, then on this machine and in `guest`.
pub fn inspect(path: &Path, guest: &Path, devices: Devices) -> Result<Kernel, KernelError> {
    let path = path.canonicalize()?;
    let tree = Tree::at(&path);
    let file = if package::is_one(&path)? { package::stage(&path)? } else { main_file(&path)? };
    let image = Image::open(&file)?;

    let wanted = modules::wanted(devices);
    let near = layout::module_folders(&image, &path);
    let (folder, unindexed) = match find_modules(&image, tree.as_ref(), &near, guest, &wanted) {
        // A kernel that has all it needs built in boots without its modules.
        Err(error @ KernelError::Unindexed(..)) => (None, Some(error)),
        found => (found?, None),
    };
    let files =
        folder.as_ref().map_or(Ok(Vec::new()), |folder| modules::resolve(folder, &wanted))?;

    let is_stock = guest.join("boot/vmlinuz").canonicalize().is_ok_and(|stock| stock == image.path);
    if !is_stock {
        let configs = config_files(&image, &near);
        let names = files.iter().map(|file| modules::name(&file.to_string_lossy())).collect();
        let found = needs::Found { folder: folder.as_deref(), names };
        needs::check(&image, &configs, &found, devices).map_err(|error| match error {
            KernelError::NoModules { .. } => unindexed.unwrap_or(error),
            other => other,
        })?;
    }

    let vmlinux = (tree.iter().map(Tree::vmlinux).chain(layout::vmlinux_files(&image)))
        .filter_map(|path| path.canonicalize().ok())
        .find(|path| elf::Elf::open(path).is_ok_and(|elf| elf.has_symbols()));
    Ok(Kernel {
        image: image.path.into(),
        release: image.release,
        modules: staging::uncompressed(files)?.into_iter().map(Into::into).collect(),
        modules_dir: folder.map(Into::into),
        vmlinux: vmlinux.map(Into::into),
    })
}

/// Finds the configuration that a kernel was built with. A file may be of another build, so the
/// copy in the image comes first, unless this is the stock kernel.
pub fn configuration(kernel: &Kernel, is_stock: bool) -> Option<Config> {
    let image = Image::open(kernel.image.as_ref()).ok()?;
    let built_in = (!is_stock).then(|| needs::cached_config(&image)).flatten();
    // One that was inferred from symbols has no numbers.
    built_in.filter(|config| config.max_cpus().is_some()).or_else(|| {
        let near = layout::module_folders(&image, &image.path);
        config_files(&image, &near).iter().find_map(|file| Config::read(file))
    })
}

/// Lists the files that may have the configuration of an image whose modules may be `near`.
fn config_files(image: &Image, near: &[PathBuf]) -> Vec<PathBuf> {
    match Tree::at(&image.path) {
        Some(tree) => tree.config_file().into_iter().collect(),
        None => layout::config_files(image, near),
    }
}

/// Returns the indexed folder of the image's modules, if it has any.
fn find_modules(
    image: &Image,
    tree: Option<&Tree>,
    near: &[PathBuf],
    guest: &Path,
    wanted: &[String],
) -> Result<Option<PathBuf>, KernelError> {
    let indexed = |folder: &PathBuf| {
        let indexed = staging::indexed(folder, image);
        indexed.map_err(|error| KernelError::Unindexed(folder.clone(), error.into())).transpose()
    };
    let installed = || {
        let own = near.iter().find_map(indexed);
        own.or_else(|| modules::installed(image, guest).map(Ok)).transpose()
    };
    match tree.map_or(Ok(None), |tree| tree.stage_modules(image, wanted)) {
        Ok(None) => installed(),
        // Fall back to installed modules, as a tree may have been cleaned since
        // `make modules_install`.
        Err(error @ (KernelError::ModuleNotBuilt(_) | KernelError::StaleModule { .. })) => {
            installed()?.ok_or(error).map(Some)
        }
        staged => staged,
    }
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
            put(&modules, "modules.dep", "fuse.ko:\n");
            let module = put(&modules, "fuse.ko", "");
            let kernel = inspect(&path, &root.join("guest"));
            assert_eq!(kernel.modules, [module]);
            assert_eq!(kernel.modules_dir, Some(modules.into()));
        }
    }

    #[test]
    fn fedoras_layout_is_found_by_its_root_its_folder_or_its_image() {
        let (_keep, root) = folder();
        let modules = root.join("usr/lib/modules").join(RELEASE);
        let path = put(&modules, "vmlinuz", image(RELEASE));
        put(&modules, "modules.dep", "kernel/fuse.ko:\n");
        let module = put(&modules, "kernel/fuse.ko", "");
        for given in [&root, &modules, &path] {
            let kernel = inspect(given, &root.join("guest"));
            assert_eq!(
                (kernel.image, kernel.modules),
                (path.clone().into(), vec![module.clone().into()])
            );
            assert_eq!(main_file(given).unwrap(), path);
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
    fn the_symbols_and_the_configuration_are_found_beside_an_image() {
        let (_keep, root) = folder();
        let path = put(&root, "boot/vmlinuz", image(RELEASE));
        let symbols = put(&root, &format!("boot/vmlinux-{RELEASE}"), vmlinux(RELEASE));
        let kernel = inspect(&path, &root);
        assert_eq!(kernel.vmlinux, Some(symbols.into()));

        assert!(configuration(&kernel, false).is_none());
        let text = "CONFIG_X86=y\nCONFIG_NR_CPUS=384\nCONFIG_NODES_SHIFT=6\n";
        put(&root, &format!("boot/config-{RELEASE}"), text);
        let config = configuration(&kernel, false).unwrap();
        assert_eq!((config.max_cpus(), config.max_nodes()), (Some(384), 64));
    }

    #[test]
    fn a_cleaned_tree_takes_its_installed_modules() {
        let (_keep, root) = folder();
        put(&root, "arch/x86/boot/bzImage", image(RELEASE));
        put(&root, ".config", "CONFIG_FUSE_FS=m\n");
        assert!(super::inspect(&root, &root, Devices::default()).is_err());
        put(&root, &format!("lib/modules/{RELEASE}/modules.dep"), "");
        assert!(inspect(&root, &root).modules_dir.is_some());
    }
}
