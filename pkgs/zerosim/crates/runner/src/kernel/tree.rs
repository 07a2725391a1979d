//! Reads a built kernel tree, or the object folder of one, and stages its modules as links.
//!
//! A module that is not built, or is left from another release, is skipped unless the run needs it.

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::cache::{Cache, Stamp};
use super::config::{Config, Setting};
use super::elf::Elf;
use super::image::Image;
use super::{KernelError, modules, needs};

const IMAGE: &str = "arch/x86/boot/bzImage";
const BUILT_IN_LISTS: [&str; 2] = ["modules.builtin", "modules.builtin.modinfo"];

pub struct Tree(PathBuf);

struct Module {
    name: String,
    /// The path of the module's file, relative to the tree.
    path: String,
}

/// What a module's `.modinfo` says.
struct Info {
    release: String,
    needs: Vec<String>,
}

impl Tree {
    /// Returns the tree if the real path `path` is a kernel tree or the image inside one.
    pub fn at(path: &Path) -> Option<Self> {
        let holding = || path.ancestors().find(|root| root.join(IMAGE) == path);
        path.join(IMAGE).exists().then_some(path).or_else(holding).map(|root| Self(root.into()))
    }

    pub fn image(&self) -> PathBuf {
        self.0.join(IMAGE)
    }

    pub fn vmlinux(&self) -> PathBuf {
        self.0.join("vmlinux")
    }

    /// Returns the tree's `.config`, unless it has changed since the image was built.
    pub fn config_file(&self) -> Option<PathBuf> {
        let config = self.0.join(".config");
        let modified = |path: &Path| path.metadata().ok()?.modified().ok();
        (modified(&config)? <= modified(&self.image())?).then_some(config)
    }

    /// Stages the tree's modules in the cache, and returns their `lib/modules/RELEASE`. Returns
    /// `None` if the tree has no module for this image.
    pub fn stage_modules(
        &self,
        image: &Image,
        wanted: &[String],
    ) -> Result<Option<PathBuf>, KernelError> {
        let (release, listed) = (&image.release, self.listed());
        self.check(&listed, release, wanted)?;
        let is_current =
            |module: &&Module| self.info(module).is_some_and(|i| i.release == *release);
        let has_any = listed.iter().any(|module| is_current(&module));
        let Some(folder) = image.modules_path().filter(|_| has_any) else { return Ok(None) };

        let files = listed.iter().map(|module| module.path.as_str()).chain(BUILT_IN_LISTS);
        let stamps: Vec<_> = files.map(|file| Stamp::of(&self.0.join(file)).ok()).collect();
        let entry = Cache::of_user()?.entry((release, stamps), |root| {
            self.link(listed.iter().filter(is_current), &root.join(&folder))?;
            modules::index(root, release)
        })?;
        Ok(Some(entry.join(folder)))
    }

    /// Lists the modules in `modules.order`. That file has `NAME.o` since Linux 6.2, and had
    /// `kernel/` in front of each path before 5.3.
    fn listed(&self) -> Vec<Module> {
        let order = self.read("modules.order");
        let has_prefix = order.lines().all(|line| line.starts_with("kernel/"));
        let module = |line: &str| {
            let mut path = format!("{}.ko", line.strip_suffix(".o").or(line.strip_suffix(".ko"))?);
            if has_prefix && !self.0.join(&path).exists() {
                path = path.strip_prefix("kernel/")?.into();
            }
            let is_inside =
                Path::new(&path).components().all(|c| matches!(c, Component::Normal(_)));
            is_inside.then(|| Module { name: modules::name(&path), path })
        };
        let mut seen = HashSet::new();
        order.lines().filter_map(module).filter(|module| seen.insert(module.path.clone())).collect()
    }

    /// Refuses a tree that lacks a module which the agent would load.
    fn check(
        &self,
        listed: &[Module],
        release: &str,
        wanted: &[String],
    ) -> Result<(), KernelError> {
        let find = |name: &str| listed.iter().find(|module| module.name == name);
        // Until `make modules` has run, only `.config` tells which drivers are modules.
        let config = Config(self.read(".config"));
        for (option, name) in needs::drivers().filter(|&(_, name)| wanted.contains(&name.into())) {
            if find(name).is_none() && config.setting(option) == Setting::Module {
                return Err(KernelError::ModuleNotBuilt(name.into()));
            }
        }

        // Skip what is built in, even if it is listed: `make bzImage` renews `modules.builtin`, but
        // leaves `modules.order` as it was.
        let mut done: Vec<_> = self.read("modules.builtin").lines().map(modules::name).collect();
        let mut pending = wanted.to_vec();
        while let Some(name) = pending.pop() {
            let Some(module) = find(&name).filter(|_| !done.contains(&name)) else { continue };
            let Some(info) = self.info(module) else {
                return Err(KernelError::ModuleNotBuilt(name));
            };
            if info.release != release {
                let (found, release) = (info.release, release.into());
                return Err(KernelError::StaleModule { name, found, release });
            }
            pending.extend(info.needs);
            done.push(name);
        }
        Ok(())
    }

    fn info(&self, module: &Module) -> Option<Info> {
        let elf = Elf::open(&self.0.join(&module.path)).ok()?;
        let fields = String::from_utf8_lossy(elf.section(".modinfo").ok()?);
        let field = |key| fields.split('\0').find_map(|field| field.strip_prefix(key));
        let needs = field("depends=").unwrap_or_default().split_terminator(',');
        Some(Info {
            release: field("vermagic=")?.split(' ').next()?.into(),
            needs: needs.map(modules::name).collect(),
        })
    }

    /// Lays `folder` out as `make modules_install` would.
    fn link<'a>(&self, modules: impl Iterator<Item = &'a Module>, folder: &Path) -> io::Result<()> {
        let mut order = String::new();
        for module in modules {
            let link = folder.join("kernel").join(&module.path);
            fs::create_dir_all(link.parent().unwrap_or(folder))?;
            symlink(self.0.join(&module.path).canonicalize()?, link)?;
            order += &format!("kernel/{}\n", module.path);
        }
        for list in BUILT_IN_LISTS {
            fs::write(folder.join(list), fs::read(self.0.join(list)).unwrap_or_default())?;
        }
        fs::write(folder.join("modules.order"), order)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Devices;
    use crate::kernel::samples::{RELEASE, folder, module, put};

    fn check(root: &Path) -> Result<(), String> {
        let (tree, wanted) = (Tree(root.into()), modules::wanted(Devices::default()));
        tree.check(&tree.listed(), RELEASE, &wanted).map_err(|error| error.to_string())
    }

    #[test]
    fn every_form_of_the_list_gives_paths_within_the_tree() {
        let (_keep, root) = folder();
        for order in [
            "fs/fuse.o\nkernel/configs.o\n",
            "fs/fuse.ko\nkernel/configs.ko\nfs/fuse.ko\n",
            "kernel/fs/fuse.ko\nkernel/kernel/configs.ko\n",
            "../out.o\n/out.o\nfs/fuse.o\nfs/../../out.o\n\nkernel/configs.o\n",
        ] {
            put(&root, "modules.order", order);
            let paths: Vec<_> = Tree(root.clone()).listed().into_iter().map(|m| m.path).collect();
            assert_eq!(paths, ["fs/fuse.ko", "kernel/configs.ko"]);
        }
    }

    #[test]
    fn only_a_needed_module_has_to_be_current() {
        let (_keep, root) = folder();
        put(&root, ".config", "CONFIG_FUSE_FS=m\n");
        assert!(check(&root).unwrap_err().contains("fuse is not built"));
        put(&root, "modules.order", "fuse.o\nnet-fs.o\next4.o\n");
        assert!(check(&root).unwrap_err().contains("fuse is not built"));
        put(&root, "fuse.ko", module(RELEASE, "net-fs"));
        put(&root, "net-fs.ko", module("5.0.0", ""));
        assert!(check(&root).unwrap_err().contains("net_fs was built for 5.0.0"));
        put(&root, "net-fs.ko", module(RELEASE, "fuse"));
        assert_eq!(check(&root), Ok(()));
    }

    #[test]
    fn a_module_that_is_now_built_in_is_not_missed() {
        let (_keep, root) = folder();
        put(&root, "modules.order", "fs/fuse.o\n");
        put(&root, "modules.builtin", "kernel/fs/fuse.ko\n");
        assert_eq!(check(&root), Ok(()));
    }

    #[test]
    fn links_lead_to_real_paths() {
        let (_keep, root) = folder();
        put(&root, "modules.order", "fs/fuse.o\n");
        let real = put(&root, "elsewhere/fuse.ko", "");
        symlink("elsewhere", root.join("fs")).unwrap();
        let (tree, staged) = (Tree(root.clone()), root.join("staged"));
        tree.link(tree.listed().iter(), &staged).unwrap();
        assert_eq!(staged.join("kernel/fs/fuse.ko").read_link().unwrap(), real);
        assert_eq!(fs::read(staged.join("modules.order")).unwrap(), b"kernel/fs/fuse.ko\n");
    }
}
