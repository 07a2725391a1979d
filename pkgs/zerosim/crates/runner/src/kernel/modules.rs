//! Finds and orders installed modules, which are in `lib/modules/RELEASE` with depmod's index.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use zerosim_sys::tool;

use super::image::Image;
use super::{Devices, KernelError};

const BASE: &str = include_str!("../../../../../guest/modules");
const DISK: &str = include_str!("../../../../../guest/modules-disk");
const NETWORK: &str = include_str!("../../../../../guest/modules-network");

pub fn wanted(devices: Devices) -> Vec<String> {
    [(BASE, true), (DISK, devices.disk), (NETWORK, devices.network)]
        .into_iter()
        .filter(|&(_, is_wanted)| is_wanted)
        .flat_map(|(list, _)| list.lines())
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(name)
        .collect()
}

/// Returns the kernel's name for the module in the file at `path`.
pub fn name(path: &str) -> String {
    let file = path.rsplit_once('/').map_or(path, |(_, file)| file);
    file.split_once('.').map_or(file, |(stem, _)| stem).replace('-', "_")
}

pub fn is_indexed(folder: &Path) -> bool {
    folder.join("modules.dep").is_file()
}

/// Finds indexed modules for the image's release on this machine, or else in `guest`.
pub fn installed(image: &Image, guest: &Path) -> Option<PathBuf> {
    let modules = image.modules_path()?;
    let folders = [Path::new("/"), guest].map(|root| root.join(&modules).canonicalize());
    folders.into_iter().flatten().find(|folder| is_indexed(folder))
}

/// Returns the real paths of the `wanted` modules that `folder` has, and of their dependencies, in
/// the order to load them.
pub fn resolve(folder: &Path, wanted: &[String]) -> Result<Vec<PathBuf>, KernelError> {
    let index = folder.join("modules.dep");
    let dependencies = fs::read_to_string(&index).map_err(|e| KernelError::Module(index, e))?;
    let real = |module| {
        let path = folder.join(module);
        path.canonicalize().map_err(|e| KernelError::Module(path, e))
    };
    load_order(&dependencies, wanted).into_iter().map(real).collect()
}

/// Lists the wanted modules, each after its dependencies. A line of `modules.dep` has a module and
/// then all that it needs, the most basic last.
fn load_order<'a>(dependencies: &'a str, wanted: &[String]) -> Vec<&'a str> {
    let lines = dependencies.lines().filter_map(|line| line.split_once(':'));
    let mut lines: Vec<_> = lines.filter(|(module, _)| wanted.contains(&name(module))).collect();
    lines.sort_by_key(|(module, _)| wanted.iter().position(|wanted| *wanted == name(module)));
    let mut order = Vec::new();
    for (module, needs) in lines {
        for path in needs.split_whitespace().rev().chain([module]) {
            if !order.contains(&path) {
                order.push(path);
            }
        }
    }
    order
}

/// Indexes `lib/modules/RELEASE` under `root`.
pub fn index(root: &Path, release: &str) -> Result<(), KernelError> {
    let depmod = find_admin_program("depmod").ok_or(KernelError::NoDepmod)?;
    // kmod can be built to look in /usr/lib/modules, so make that lead to the same place.
    let usr = root.join("usr");
    symlink(".", &usr)?;
    let options = ["--config", "/dev/null", "--basedir"];
    tool::call(Command::new(depmod).args(options).arg(root).args(["--", release]))
        .map_err(KernelError::Tool)?;
    Ok(fs::remove_file(usr)?)
}

fn find_admin_program(name: &str) -> Option<PathBuf> {
    which::which(name).or_else(|_| which::which_in(name, Some("/usr/sbin:/sbin"), "/")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_once_and_after_what_they_need() {
        let dependencies = "fuse.ko.xz: ring.ko.xz virtio.ko.xz\next4.ko.xz: jbd2.ko\n\
                            virtio_pci.ko.xz: ring.ko.xz virtio.ko.xz\n";
        assert_eq!(
            load_order(dependencies, &wanted(Devices::default())),
            ["virtio.ko.xz", "ring.ko.xz", "virtio_pci.ko.xz", "fuse.ko.xz"]
        );
    }

    #[test]
    fn each_device_adds_its_modules_however_they_are_spelt() {
        let dependencies = "ext4.ko: jbd2.ko\ncrc32c-generic.ko:\nvirtio_net.ko:\nvirtio_blk.ko:\n";
        let order = |disk, network| load_order(dependencies, &wanted(Devices { disk, network }));
        assert_eq!(
            order(true, false),
            ["virtio_blk.ko", "crc32c-generic.ko", "jbd2.ko", "ext4.ko"]
        );
        assert_eq!(order(false, true), ["virtio_net.ko"]);
    }
}
