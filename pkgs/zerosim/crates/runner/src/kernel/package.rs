//! Unpacks a Debian kernel package. Its image and modules are staged as `boot/vmlinuz` and
//! `lib/modules`, and its configuration beside the image.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use zerosim_sys::tool;

use super::cache::{Cache, Stamp};
use super::image::Image;
use super::{KernelError, modules};

const IMAGE: &str = "boot/vmlinuz";
/// The start of every package: the magic of an `ar` archive, and the name of its first member.
const MAGIC: &[u8] = b"!<arch>\ndebian-binary";
const FIRST_MEMBER: u64 = 8;
const MEMBER_HEADER: usize = 60;

pub fn is_one(path: &Path) -> io::Result<bool> {
    let mut start = [0; MAGIC.len()];
    Ok(path.is_file() && File::open(path)?.read_exact_at(&mut start, 0).is_ok() && start == MAGIC)
}

/// Unpacks a package into the cache, unless it is there already, and returns the path of its image.
pub fn stage(package: &Path) -> Result<PathBuf, KernelError> {
    check_length(&File::open(package)?)?;
    let entry = Cache::of_user()?.entry(Stamp::of(package)?, |root| {
        let control = dpkg_deb("--field", &[package])?;
        check_control(&control)?;
        let unpacked = root.join("unpacked");
        dpkg_deb("--extract", &[package, &unpacked])?;
        if let Some(release) = arrange(&unpacked, root, &control)? {
            modules::index(root, &release)?;
        }
        Ok(())
    })?;
    Ok(entry.join(IMAGE))
}

fn dpkg_deb(action: &str, paths: &[&Path]) -> Result<String, KernelError> {
    let program = which::which("dpkg-deb").map_err(|_| KernelError::NoDpkgDeb)?;
    tool::call(Command::new(program).arg(action).args(paths)).map_err(KernelError::Tool)
}

/// Checks that a package is long enough for its three members: its version, its control files and
/// its data.
fn check_length(package: &File) -> Result<(), KernelError> {
    let length = package.metadata()?.len();
    let mut end = FIRST_MEMBER;
    for _ in 0..3 {
        let (start, mut header) = (end.next_multiple_of(2), [0; MEMBER_HEADER]);
        package.read_exact_at(&mut header, start).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => KernelError::TruncatedPackage(length),
            _ => error.into(),
        })?;
        // A size that does not parse is not truncation, so leave it for dpkg-deb to report.
        let size = String::from_utf8_lossy(&header[48..58]).trim().parse().unwrap_or(0);
        end = start + MEMBER_HEADER as u64 + size;
    }
    if end > length { Err(KernelError::TruncatedPackage(length)) } else { Ok(()) }
}

fn field<'a>(control: &'a str, name: &str) -> &'a str {
    let value = control.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().trim()
}

/// Refuses a package of the wrong kind before it is unpacked, since debug symbols take gigabytes.
fn check_control(control: &str) -> Result<(), KernelError> {
    let (name, architecture) = (field(control, "Package"), field(control, "Architecture"));
    if name.ends_with("-dbg") || name.ends_with("-dbgsym") {
        Err(KernelError::DebugPackage(name.into()))
    } else if name.starts_with("linux-headers-") || name == "linux-libc-dev" {
        Err(KernelError::HeadersPackage(name.into()))
    } else if !["amd64", "all"].contains(&architecture) {
        Err(KernelError::ForeignPackage(architecture.into()))
    } else {
        Ok(())
    }
}

/// Moves the image, its configuration and the modules to `root`, and removes the rest. Returns the
/// kernel's release if it has modules.
fn arrange(unpacked: &Path, root: &Path, control: &str) -> Result<Option<String>, KernelError> {
    keep_plain_files(unpacked)?;
    let boot = fs::read_dir(unpacked.join("boot")).into_iter().flatten().flatten();
    let images: Vec<_> =
        boot.filter(|file| file.file_name().to_string_lossy().starts_with("vmlinuz")).collect();
    let [image] = &images[..] else {
        let mut needs = field(control, "Depends").split([' ', ',']);
        return Err(match needs.find(|name| name.starts_with("linux-image-")) {
            Some(real) if images.is_empty() => KernelError::MetaPackage(real.into()),
            _ => KernelError::NotOneKernel(images.len()),
        });
    };
    let image = Image::open(&image.path()).map_err(|e| KernelError::Packaged(e.into()))?;
    fs::create_dir(root.join("boot"))?;
    fs::rename(&image.path, root.join(IMAGE))?;
    let config = Path::new("boot").join(image.packaged_name("config"));
    if unpacked.join(&config).is_file() {
        fs::rename(unpacked.join(&config), root.join(&config))?;
    }

    let modules = image.modules_path().and_then(|path| {
        let places = [unpacked.join(&path), unpacked.join("usr").join(&path)];
        Some((places.into_iter().find(|place| place.is_dir())?, root.join(path)))
    });
    if let Some((from, to)) = &modules {
        fs::create_dir_all(root.join("lib/modules"))?;
        fs::rename(from, to)?;
    }
    fs::remove_dir_all(unpacked)?;
    Ok(modules.map(|_| image.release))
}

/// Removes all but plain files and folders under `path`, and resets their modes. A link, such as
/// `build`, could lead anywhere, and a mode could be set-user-ID or prevent removal.
fn keep_plain_files(path: &Path) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        fs::read_dir(path)?.try_for_each(|child| keep_plain_files(&child?.path()))
    } else if kind.is_file() {
        fs::set_permissions(path, Permissions::from_mode(0o644))
    } else {
        fs::remove_file(path)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::kernel::samples::{RELEASE, folder, image, put};

    #[test]
    fn a_package_is_known_by_its_content_and_any_cut_is_seen() {
        let (_keep, root) = folder();
        let member = |name: &str, data: &str| format!("{name:48}{:<10}`\n{data}", data.len());
        let whole = ["!<arch>\n".into(), member("debian-binary", "2.0\n")].concat()
            + &[member("control.tar", "odd"), member("data.tar", "data")].join("\n");
        let check =
            |length| check_length(&File::open(put(&root, "any", &whole[..length])).unwrap());
        for length in MAGIC.len()..whole.len() {
            assert!(matches!(check(length), Err(KernelError::TruncatedPackage(_))));
        }
        check(whole.len()).unwrap();
        assert!(is_one(&root.join("any")).unwrap());
        assert!(!is_one(&put(&root, "linux-image.deb", image(RELEASE))).unwrap());
    }

    #[test]
    fn modules_come_from_either_place_without_links() {
        for place in ["lib", "usr/lib"] {
            let (_keep, root) = folder();
            let unpacked = root.join("unpacked");
            put(&unpacked, "boot/vmlinuz-any", image(RELEASE));
            let module = put(&unpacked, &format!("{place}/modules/{RELEASE}/fuse.ko.xz"), "");
            symlink(&root, module.with_file_name("build")).unwrap();
            assert_eq!(arrange(&unpacked, &root, "").unwrap().unwrap(), RELEASE);
            let staged = root.join("lib/modules").join(RELEASE);
            assert!(root.join(IMAGE).exists() && staged.join("fuse.ko.xz").exists());
            assert!(!staged.join("build").exists() && !unpacked.exists());
        }
    }

    #[test]
    fn nothing_is_taken_from_outside_the_package() {
        let (_keep, root) = folder();
        let unpacked = root.join("unpacked");
        let outside = put(&root, "outside/vmlinuz", image(RELEASE));
        fs::create_dir(&unpacked).unwrap();
        symlink("../outside", unpacked.join("boot")).unwrap();
        assert!(matches!(arrange(&unpacked, &root, ""), Err(KernelError::NotOneKernel(0))));

        put(&unpacked, "boot/vmlinuz", image("../../../outside"));
        put(&unpacked, "lib/modules/any", "");
        assert_eq!(arrange(&unpacked, &root, "").unwrap(), None);
        assert!(outside.exists());
    }
}
