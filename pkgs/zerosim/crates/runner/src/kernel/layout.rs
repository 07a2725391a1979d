//! Finds the image, the modules and the configuration of a kernel that is laid out as a
//! distribution installs it.
//!
//! | | Debian | Fedora and Arch |
//! |---|---|---|
//! | Image | `boot/vmlinuz-RELEASE` | `usr/lib/modules/RELEASE/vmlinuz` |
//! | Configuration | `boot/config-RELEASE` | `usr/lib/modules/RELEASE/config` |

use std::fs;
use std::path::{Path, PathBuf};

use super::KernelError;
use super::image::Image;

const IMAGE: &str = "vmlinuz";
/// A folder that has any of these is a kernel's `lib/modules/RELEASE`.
const SIGNS_OF_MODULES: [&str; 3] = ["kernel", "modules.dep", "modules.order"];

/// Finds the only kernel in `folder`, which is a root, or else the folder that has the image.
/// Copies of one release count as one kernel.
pub fn image_in(folder: &Path) -> Result<Image, KernelError> {
    let releases = ["usr/lib/modules", "lib/modules"].map(|place| children(&folder.join(place)));
    let places = releases.into_iter().flatten().chain([folder.join("boot"), folder.into()]);
    let is_image = |file: &PathBuf| {
        file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(IMAGE))
    };
    let (mut images, mut fault) = (Vec::<Image>::new(), None);
    for file in places.flat_map(|place| children(&place)).filter(is_image) {
        match Image::open(&file) {
            Ok(image) if images.iter().any(|known| known.release == image.release) => {}
            Ok(image) => images.push(image),
            Err(error) => fault = fault.or(Some(KernelError::InFolder(file, error.into()))),
        }
    }
    if images.len() > 1 {
        let paths: Vec<_> = images.iter().map(|image| image.path.display().to_string()).collect();
        return Err(KernelError::SeveralKernels(paths.join(", ")));
    }
    images.pop().ok_or(fault.unwrap_or(KernelError::NotBuilt))
}

/// Lists the real paths of the folders near the image that may have its modules, the best first.
/// `given` is the path by which the user named the kernel.
pub fn module_folders(image: &Image, given: &Path) -> Vec<PathBuf> {
    let own = image.path.parent().filter(|folder| {
        image.path.ends_with(IMAGE)
            && SIGNS_OF_MODULES.iter().any(|sign| folder.join(sign).exists())
    });
    let roots = [image.path.with_file_name(".."), given.into()];
    let under_roots = (roots.into_iter().flat_map(|root| [root.clone(), root.join("usr")]))
        .filter_map(|root| root.join(image.modules_path()?).canonicalize().ok());
    own.map(Into::into).into_iter().chain(under_roots).collect()
}

/// Lists the files that may have the configuration of an image whose modules are in `folders`.
pub fn config_files(image: &Image, folders: &[PathBuf]) -> Vec<PathBuf> {
    let beside = image.path.with_file_name(image.packaged_name("config"));
    [beside].into_iter().chain(folders.iter().map(|folder| folder.join("config"))).collect()
}

/// Lists the files that may have an image's symbols: beside it, and where Debian installs them.
pub fn vmlinux_files(image: &Image) -> [PathBuf; 2] {
    let name = image.packaged_name("vmlinux");
    [image.path.with_file_name(&name), Path::new("/usr/lib/debug/boot").join(name)]
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::samples::{RELEASE, folder, image, put};

    #[test]
    fn copies_of_one_release_are_one_kernel_and_two_releases_are_too_many() {
        let (_keep, root) = folder();
        assert!(matches!(image_in(&root), Err(KernelError::NotBuilt)));
        put(&root, "boot/vmlinuz-1.sig", "text");
        assert!(matches!(image_in(&root), Err(KernelError::InFolder(..))));
        let copy = put(&root, "boot/vmlinuz-1", image(RELEASE));
        assert_eq!(image_in(&root).unwrap().path, copy);
        let first = put(&root, "usr/lib/modules/1/vmlinuz", image(RELEASE));
        assert_eq!(image_in(&root).unwrap().path, first);

        let second = put(&root, "boot/vmlinuz-2", image("2"));
        let refusal = image_in(&root).err().unwrap().to_string();
        assert!(refusal.ends_with(&format!("{}, {}", first.display(), second.display())));
    }
}
