//! Makes installed modules fit for use. The user's folder is only read, and all that it lacks is
//! made in the cache: depmod's index, and plain copies of compressed modules.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::cache::{Cache, Stamp};
use super::image::Image;
use super::{KernelError, compression, modules};

const COMPRESSED: [&str; 3] = ["gz", "xz", "zst"];
/// The files that a kernel's build leaves for depmod.
const LISTS: [&str; 3] = ["modules.order", "modules.builtin", "modules.builtin.modinfo"];

/// Returns `folder` if it has an index, and else an indexed folder of links to its modules. Returns
/// `None` if it has neither an index nor modules.
pub fn indexed(folder: &Path, image: &Image) -> Result<Option<PathBuf>, KernelError> {
    if modules::is_indexed(folder) {
        return Ok(Some(folder.into()));
    }
    let mut files = Vec::new();
    list_modules(folder, Path::new(""), &mut files)?;
    let Some(place) = image.modules_path().filter(|_| !files.is_empty()) else { return Ok(None) };
    files.extend(LISTS.into_iter().map(PathBuf::from).filter(|list| folder.join(list).exists()));
    files.sort();

    let stamps: Vec<_> = files.iter().map(|file| Stamp::of(&folder.join(file)).ok()).collect();
    let entry = Cache::of_user()?.entry((&image.release, stamps), |root| {
        for file in &files {
            let (from, to) = (folder.join(file), root.join(&place).join(file));
            fs::create_dir_all(to.parent().unwrap_or(root))?;
            // Debian's depmod cannot read gzip.
            if file.extension().is_some_and(|extension| extension == "gz") {
                unpack(&from, &to.with_extension(""))?;
            } else {
                symlink(from.canonicalize()?, to)?;
            }
        }
        modules::index(root, &image.release)
    })?;
    Ok(Some(entry.join(place)))
}

/// Returns the paths of plain files with the same modules as `files`. If all are plain already, the
/// cache is not touched.
pub fn uncompressed(files: Vec<PathBuf>) -> Result<Vec<PathBuf>, KernelError> {
    let plain = |file: PathBuf| {
        let Some(name) = file.file_stem().filter(|_| is_compressed(&file)) else { return Ok(file) };
        let key = ("module", Stamp::of(&file)?);
        Ok(Cache::of_user()?.entry(key, |entry| unpack(&file, &entry.join(name)))?.join(name))
    };
    files.into_iter().map(plain).collect()
}

fn unpack(from: &Path, to: &Path) -> Result<(), KernelError> {
    let packed = fs::read(from).map_err(|error| KernelError::Module(from.into(), error))?;
    let plain = compression::unpack(&packed);
    Ok(fs::write(to, plain.map_err(|error| KernelError::DamagedModule(from.into(), error))?)?)
}

fn is_compressed(file: &Path) -> bool {
    file.extension().is_some_and(|extension| COMPRESSED.iter().any(|known| extension == *known))
}

/// Adds the modules under `folder/inner` to `files`, as paths from `folder`. It follows no link to
/// a folder, since `build` and `source` lead to whole trees.
fn list_modules(folder: &Path, inner: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for child in fs::read_dir(folder.join(inner))? {
        let child = child?;
        let path = inner.join(child.file_name());
        let plain = if is_compressed(&path) { path.with_extension("") } else { path.clone() };
        if child.file_type()?.is_dir() {
            list_modules(folder, &path, files)?;
        } else if plain.extension().is_some_and(|end| end == "ko") && child.path().is_file() {
            files.push(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::samples::{folder, put};

    #[test]
    fn only_modules_are_listed_and_no_link_to_a_folder_is_followed() {
        let (_keep, root) = folder();
        for file in ["kernel/a.ko", "kernel/fs/b.ko.zst", "symvers.xz", "vmlinuz", "c.ko.old"] {
            put(&root, file, "");
        }
        symlink(&root, root.join("build")).unwrap();
        symlink("nowhere", root.join("gone.ko")).unwrap();
        let mut files = Vec::new();
        list_modules(&root, Path::new(""), &mut files).unwrap();
        files.sort();
        assert_eq!(files, ["kernel/a.ko", "kernel/fs/b.ko.zst"].map(PathBuf::from));
    }
}
