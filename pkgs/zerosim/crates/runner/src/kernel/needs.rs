//! Refuses a kernel that lacks what a target needs, before it boots.
//!
//! A configuration file is quick to read, but may be of another build. So it can only let a kernel
//! pass: before a refusal, the image itself is asked, and the file counts only if that tells
//! nothing.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache::{Cache, Stamp};
use super::config::{Config, Setting};
use super::elf::Elf;
use super::executable::Executable;
use super::image::Image;
use super::table::Symbol;
use super::{Devices, KernelError};

#[derive(Clone, Copy, Hash, PartialEq)]
enum When {
    Always,
    Disk,
    Network,
    /// A target works without it, but a kernel that must be built again had better have it.
    Advised,
}

#[derive(Hash)]
struct Need {
    option: &'static str,
    when: When,
    /// The name of its module, if it can be one.
    module: Option<&'static str>,
    /// The start of the name of a function that the option builds in. The function is called
    /// through a pointer, so no compiler can inline it away.
    function: &'static str,
}

const fn built_in(option: &'static str, when: When, function: &'static str) -> Need {
    Need { option, when, module: None, function }
}

const fn driver(
    option: &'static str,
    when: When,
    module: &'static str,
    function: &'static str,
) -> Need {
    Need { option, when, module: Some(module), function }
}

const NEEDS: [Need; 14] = [
    built_in("BLK_DEV_INITRD", When::Always, "populate_rootfs"),
    built_in("DEVTMPFS", When::Always, "devtmpfsd"),
    built_in("TMPFS", When::Always, "shmem_statfs"),
    built_in("PROC_FS", When::Always, "proc_root_lookup"),
    built_in("SYSFS", When::Always, "sysfs_kf_"),
    built_in("BINFMT_ELF", When::Always, "load_elf_binary"),
    built_in("SERIAL_8250_CONSOLE", When::Always, "univ8250_console_"),
    driver("VIRTIO_PCI", When::Always, "virtio_pci", "virtio_pci_probe"),
    driver("VIRTIO_CONSOLE", When::Always, "virtio_console", "virtcons_probe"),
    driver("FUSE_FS", When::Always, "fuse", "fuse_dev_"),
    driver("VIRTIO_BLK", When::Disk, "virtio_blk", "virtblk_probe"),
    built_in("INET", When::Network, "inet_create"),
    driver("VIRTIO_NET", When::Network, "virtio_net", "virtnet_probe"),
    driver("OVERLAY_FS", When::Advised, "overlay", "ovl_lookup"),
];
/// A function that only a kernel with `CONFIG_MODULES` has.
const LOADS_MODULES: &str = "try_module_get";

/// Lists the option and the module of each driver that a run may need.
pub fn drivers() -> impl Iterator<Item = (&'static str, &'static str)> {
    let needed = NEEDS.iter().filter(|need| need.when != When::Advised);
    needed.filter_map(|need| Some((need.option, need.module?)))
}

/// The modules that have been found for a kernel.
pub struct Found<'a> {
    pub folder: Option<&'a Path>,
    /// The names of those that the agent will load.
    pub names: Vec<String>,
}

/// Checks a kernel whose configuration may be in one of `files`.
pub fn check(
    image: &Image,
    files: &[PathBuf],
    modules: &Found,
    devices: Devices,
) -> Result<(), KernelError> {
    let judge = |config: Config| judge(&config, &image.release, modules, devices);
    match files.iter().find_map(|file| Config::read(file)).map(judge) {
        Some(Ok(())) => Ok(()),
        by_file => cached_config(image).map(judge).or(by_file).unwrap_or(Ok(())),
    }
}

fn judge(
    config: &Config,
    release: &str,
    modules: &Found,
    devices: Devices,
) -> Result<(), KernelError> {
    let is_unmet = |need: &&Need| {
        let is_found = need.module.is_some_and(|name| modules.names.iter().any(|n| n == name));
        !is_found && config.setting(need.option) != Setting::BuiltIn
    };
    let is_needed = |need: &&Need| match need.when {
        When::Always => true,
        When::Disk => devices.disk,
        When::Network => devices.network,
        When::Advised => false,
    };
    let options: Vec<_> =
        NEEDS.iter().filter(is_needed).filter(is_unmet).map(|n| n.option).collect();
    if options.is_empty() {
        return Ok(());
    }
    let advised =
        NEEDS.iter().filter(|n| n.when == When::Advised).filter(is_unmet).map(|n| n.option);
    let flags: Vec<_> = options.iter().copied().chain(advised).map(|o| format!("-e {o}")).collect();
    let command = format!("scripts/config {}", flags.join(" "));
    let are_modules = options.iter().all(|option| config.setting(option) == Setting::Module);
    let options = options.iter().map(|o| format!("CONFIG_{o}")).collect::<Vec<_>>().join(", ");
    Err(match modules.folder {
        _ if !are_modules => KernelError::Lacks { options, command },
        Some(folder) => KernelError::LacksModules { options, folder: folder.into(), command },
        None => KernelError::NoModules { options, release: release.into(), command },
    })
}

/// Returns what the image tells of its configuration. Unpacking it is slow, so the answer is kept,
/// if there is a cache that can be written.
pub fn cached_config(image: &Image) -> Option<Config> {
    const FILE: &str = "config";
    if image.payload.is_empty() {
        return None;
    }
    let cached = || {
        let key = (FILE, &NEEDS, Stamp::of(&image.path)?);
        Cache::of_user()?.entry(key, |entry| {
            let text = config_of(image).map(|config| config.0).unwrap_or_default();
            Ok(fs::write(entry.join(FILE), text)?)
        })
    };
    cached().map_or_else(|_| config_of(image), |entry| Config::read(&entry.join(FILE)))
}

fn config_of(image: &Image) -> Option<Config> {
    let unpacked = image.unpack().ok()?;
    Config::embedded(&unpacked).or_else(|| {
        let executable = Executable::new(Elf::parse(unpacked).ok()?).ok()?;
        Some(infer(executable.symbols().ok()?.all()))
    })
}

/// Works out the options from a kernel's symbols. A driver that is not among them is taken for a
/// module, if the kernel can load any.
fn infer(symbols: &[Symbol]) -> Config {
    let has = |function| symbols.iter().any(|symbol| symbol.name.starts_with(function));
    let loads_modules = has(LOADS_MODULES);
    let mut text = "CONFIG_X86=y\n".to_owned();
    for need in &NEEDS {
        if has(need.function) {
            text += &format!("CONFIG_{}=y\n", need.option);
        } else if loads_modules && need.module.is_some() {
            text += &format!("CONFIG_{}=m\n", need.option);
        }
    }
    Config(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::modules;
    use crate::kernel::samples::{RELEASE, TEXT};

    const ALL: Devices = Devices { disk: true, network: true };

    /// Judges a kernel whose symbols show all but the `absent` options.
    fn verdict(absent: &[&str], extra: &str, found: &Found, devices: Devices) -> String {
        let present = NEEDS.iter().filter(|need| !absent.contains(&need.option));
        let names = present.map(|need| format!("{}.llvm.1", need.function)).chain([extra.into()]);
        let symbols: Vec<_> = names.filter_map(|n| Symbol::new(TEXT, b't', n.as_bytes())).collect();
        let judged = judge(&infer(&symbols), RELEASE, found, devices);
        judged.map_or_else(|error| error.to_string(), |()| "ok".into())
    }

    fn found(folder: Option<&'static str>, names: &[&str]) -> Found<'static> {
        Found { folder: folder.map(Path::new), names: names.iter().map(|&n| n.into()).collect() }
    }

    #[test]
    fn each_missing_option_is_named_and_overlayfs_is_only_advised() {
        let none = found(None, &[]);
        assert_eq!(verdict(&["OVERLAY_FS"], "", &none, ALL), "ok");
        let refusal = verdict(&["TMPFS", "FUSE_FS", "OVERLAY_FS"], "", &none, ALL);
        assert!(refusal.contains("lacks CONFIG_TMPFS, CONFIG_FUSE_FS;"), "{refusal}");
        assert!(refusal.contains("`scripts/config -e TMPFS -e FUSE_FS -e OVERLAY_FS`"));
    }

    #[test]
    fn a_device_is_needed_only_by_a_run_that_has_it() {
        let verdict = |disk, network| {
            let absent = ["VIRTIO_BLK", "INET", "VIRTIO_NET"];
            verdict(&absent, "", &found(None, &[]), Devices { disk, network })
        };
        assert_eq!(verdict(false, false), "ok");
        assert!(verdict(true, false).contains("lacks CONFIG_VIRTIO_BLK;"));
        assert!(verdict(false, true).contains("lacks CONFIG_INET, CONFIG_VIRTIO_NET;"));
    }

    #[test]
    fn a_driver_that_is_a_module_has_to_be_found() {
        let verdict = |found| verdict(&["FUSE_FS"], LOADS_MODULES, &found, ALL);
        assert_eq!(verdict(found(Some("/m"), &["fuse"])), "ok");
        assert!(verdict(found(Some("/m"), &["overlay"])).contains("nor among its modules in /m"));
        assert!(verdict(found(None, &[])).contains("its modules cannot be found"));
    }

    #[test]
    fn the_agent_loads_every_driver() {
        let wanted = modules::wanted(ALL);
        assert!(drivers().all(|(_, module)| wanted.contains(&module.into())));
    }
}
