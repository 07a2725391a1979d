//! The target's root: the user's machine, read-only, under a throwaway overlay.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount_bind, mount_move};
use zerosim_shared::agent::{GUEST_DIR, Job, MACHINE_TAG, RESULT_DIR, RESULT_TAG};

use crate::boot::{KERNEL_MOUNTS, mount};

const ROOT: &str = "/new";
const KEPT_CWD: &str = "/cwd";

fn inside(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ROOT).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn bind(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    mount_bind(from, to).with_context(|| format!("cannot mount {}", from.display()))
}

/// Makes it this process's root, and enters the job's working directory.
pub fn enter(job: &Job) -> Result<()> {
    let none = MountFlags::empty();
    let cached = c"trans=virtio,version=9p2000.L,msize=512000,cache=loose";
    mount(MACHINE_TAG, "/lower", "9p", MountFlags::RDONLY, cached)
        .context("the kernel needs CONFIG_9P_FS and CONFIG_NET_9P_VIRTIO")?;
    mount("tmpfs", "/changes", "tmpfs", none, c"mode=755")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let layers = c"lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work";
    mount("overlay", ROOT, "overlay", none, layers)
        .context("the kernel needs CONFIG_OVERLAY_FS")?;

    bind(&inside(&job.guest_dir), &inside(GUEST_DIR))?;
    // Written through, so that a target which dies leaves what it had.
    let uncached = c"trans=virtio,version=9p2000.L,msize=512000,cache=none";
    mount(RESULT_TAG, &format!("{ROOT}{RESULT_DIR}"), "9p", none, uncached)?;

    // The target has a /dev/shm of its own, which would hide a working directory there.
    let hidden = Path::new(&job.cwd).starts_with("/dev/shm");
    if hidden {
        bind(&inside(&job.cwd), Path::new(KEPT_CWD))?;
    }
    for (path, _) in KERNEL_MOUNTS {
        mount_move(path, inside(path)).with_context(|| format!("cannot move {path}"))?;
    }
    if hidden {
        bind(Path::new(KEPT_CWD), &inside(&job.cwd))?;
    }

    // Moved over the initramfs first, since a plain chroot would forbid user namespaces.
    env::set_current_dir(ROOT)?;
    mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    env::set_current_dir(&job.cwd).with_context(|| format!("cannot enter {:?}", job.cwd))
}
