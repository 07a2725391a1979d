//! Builds the target's root file system: the user's machine, read-only, under a throwaway overlay.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind, mount_move};
use rustix::system::uname;
use zerosim_shared::agent::{GUEST_DIR, MACHINE_TAG, RESULT_DIR, RESULT_TAG, Setup, share_tag};

use crate::boot::{KERNEL_MOUNTS, mount};

const ROOT: &str = "/new";
const KEPT_CWD: &str = "/kept/cwd";
const KEPT_GUEST: &str = "/kept/guest";
const KEPT_MODULES: &str = "/kept/modules";

#[derive(PartialEq)]
pub enum Root {
    Overlay,
    /// The root is read-only, with an empty `/run` and `/tmp`. This is for a kernel without
    /// overlayfs, such as `defconfig`'s.
    ReadOnly,
}

fn inside(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ROOT).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn bind(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    mount_bind(from, to).with_context(|| format!("cannot mount {}", from.display()))
}

/// Builds the root, makes it this process's root, and enters `cwd`.
pub fn enter(setup: &Setup, cwd: &Path) -> Result<Root> {
    let root = mount_machine()?;
    let scratch: &[&str] = if root == Root::Overlay { &[] } else { &["/run", "/tmp"] };

    // The target's own file systems may hide these, so they are put aside first.
    bind(&inside(&setup.guest_dir), Path::new(KEPT_GUEST))?;
    bind(&inside(cwd), Path::new(KEPT_CWD))?;
    if let Some(modules) = &setup.modules_dir {
        bind(&inside(modules), Path::new(KEPT_MODULES))?;
    }
    for path in scratch {
        mount("tmpfs", inside(path), "tmpfs", MountFlags::empty(), c"")?;
    }
    for (path, _) in KERNEL_MOUNTS {
        mount_move(path, inside(path)).with_context(|| format!("cannot move {path}"))?;
    }
    if scratch.iter().chain(&["/dev/shm"]).any(|path| cwd.starts_with(path)) {
        bind(Path::new(KEPT_CWD), &inside(cwd))?;
    }
    for (index, share) in setup.shares.iter().enumerate() {
        mount_writable(&share_tag(index), share.as_ref())?;
    }
    bind(Path::new(KEPT_GUEST), &inside(GUEST_DIR))?;
    mount_writable(RESULT_TAG, RESULT_DIR.as_ref())?;
    if setup.modules_dir.is_some() {
        if let Err(error) = show_modules(&root) {
            eprintln!("modprobe will find no modules: {error:#}");
        }
    }

    // Move the new root over the initramfs first, since a plain chroot would forbid user
    // namespaces.
    env::set_current_dir(ROOT)?;
    mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    env::set_current_dir(cwd).with_context(|| format!("cannot enter {cwd:?}"))?;
    Ok(root)
}

/// Mounts a writable 9p share. It is not cached, so that what a target has written survives if it
/// dies.
fn mount_writable(tag: &str, path: &Path) -> Result<()> {
    let uncached = c"trans=virtio,version=9p2000.L,msize=512000,cache=none";
    mount(tag, inside(path), "9p", MountFlags::empty(), uncached)
}

/// Puts the kernel's modules where modprobe looks.
fn show_modules(root: &Root) -> Result<()> {
    let all = inside("/lib/modules");
    if *root == Root::ReadOnly {
        mount("tmpfs", &all, "tmpfs", MountFlags::empty(), c"")?;
    }
    bind(Path::new(KEPT_MODULES), &all.join(&*uname().release().to_string_lossy()))
}

fn mount_machine() -> Result<Root> {
    let cached = c"trans=virtio,version=9p2000.L,msize=512000,cache=loose";
    mount(MACHINE_TAG, "/lower", "9p", MountFlags::RDONLY, cached)
        .context("the kernel needs CONFIG_9P_FS and CONFIG_NET_9P_VIRTIO")?;

    mount("tmpfs", "/changes", "tmpfs", MountFlags::empty(), c"mode=755")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let layers = c"lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work";
    match mount("overlay", ROOT, "overlay", MountFlags::empty(), layers) {
        Err(error) if error.downcast_ref() == Some(&Errno::NODEV) => {
            mount_move("/lower", ROOT)?;
            Ok(Root::ReadOnly)
        }
        result => result.map(|()| Root::Overlay),
    }
}
