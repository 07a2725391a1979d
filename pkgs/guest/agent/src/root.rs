//! The target's root: the user's machine, read-only, under a throwaway overlay.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind, mount_move};
use zerosim_shared::agent::{GUEST_DIR, Job, MACHINE_TAG, RESULT_DIR, RESULT_TAG};

use crate::boot::{KERNEL_MOUNTS, mount};

const ROOT: &str = "/new";
const KEPT_CWD: &str = "/kept/cwd";
const KEPT_GUEST: &str = "/kept/guest";

#[derive(PartialEq)]
pub enum Root {
    Overlay,
    /// For a kernel without overlayfs, such as `defconfig`'s. It gets an empty `/run` and `/tmp`.
    ReadOnly,
}

fn inside(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ROOT).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn bind(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    mount_bind(from, to).with_context(|| format!("cannot mount {}", from.display()))
}

/// Makes it this process's root, and enters the job's working directory.
pub fn enter(job: &Job) -> Result<Root> {
    let root = mount_machine()?;
    let scratch: &[&str] = if root == Root::Overlay { &[] } else { &["/run", "/tmp"] };

    // The target's own file systems may hide these two, so they are put aside first.
    bind(&inside(&job.guest_dir), Path::new(KEPT_GUEST))?;
    bind(&inside(&job.cwd), Path::new(KEPT_CWD))?;
    for path in scratch {
        mount("tmpfs", &format!("{ROOT}{path}"), "tmpfs", MountFlags::empty(), c"")?;
    }
    for (path, _) in KERNEL_MOUNTS {
        mount_move(path, inside(path)).with_context(|| format!("cannot move {path}"))?;
    }
    if scratch.iter().chain(&["/dev/shm"]).any(|path| Path::new(&job.cwd).starts_with(path)) {
        bind(Path::new(KEPT_CWD), &inside(&job.cwd))?;
    }
    bind(Path::new(KEPT_GUEST), &inside(GUEST_DIR))?;

    // Written through, so that a target which dies leaves what it had.
    let uncached = c"trans=virtio,version=9p2000.L,msize=512000,cache=none";
    mount(RESULT_TAG, &format!("{ROOT}{RESULT_DIR}"), "9p", MountFlags::empty(), uncached)?;

    // Moved over the initramfs first, since a plain chroot would forbid user namespaces.
    env::set_current_dir(ROOT)?;
    mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    env::set_current_dir(&job.cwd).with_context(|| format!("cannot enter {:?}", job.cwd))?;
    Ok(root)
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
