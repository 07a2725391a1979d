//! Builds the target's root file system: the user's machine, read-only, under a throwaway overlay.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind, mount_bind_recursive, mount_move, mount_remount};
use rustix::system::uname;
use zerosim_shared::agent::{GUEST_DIR, RESULT_DIR, Setup};
use zerosim_shared::files::{Change, MACHINE, RESULT};

use crate::boot::{KERNEL_MOUNTS, mount};
use crate::files::{Files, Mounted};

const ROOT: &str = "/new";
const UPPER: &str = "/changes/upper";
const KEPT_CWD: &str = "/kept/cwd";
const KEPT_GUEST: &str = "/kept/guest";
const KEPT_MODULES: &str = "/kept/modules";

pub struct Root {
    pub files: Files,
    machine: Mounted,
    /// The overlay's upper layer, which has all that the target has written over the user's files.
    /// With a kernel that has no overlayfs there is none, and only `/run` and `/tmp` are writable.
    upper: Option<File>,
    /// The result and the shares.
    pub lasting: Vec<PathBuf>,
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn inside(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ROOT).join(relative(path.as_ref()))
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn bind(from: &Path, to: &Path) -> Result<()> {
    make_folder(to).with_context(|| format!("cannot create {}", to.display()))?;
    mount_bind(from, to).with_context(|| format!("cannot mount {}", from.display()))
}

fn tmpfs(path: &Path) -> Result<()> {
    mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"")
}

/// Makes a folder, even where the file system is read-only.
fn make_folder(path: &Path) -> Result<()> {
    match fs::create_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => {
            make_writable(path.ancestors().find(|folder| folder.is_dir()).unwrap_or(path))?;
            Ok(fs::create_dir_all(path)?)
        }
        made => Ok(made?),
    }
}

/// Covers a read-only folder with one that takes new entries, and that shows all the old ones.
fn make_writable(folder: &Path) -> Result<()> {
    let old = File::open(folder)?;
    tmpfs(folder)?;
    for entry in fs::read_dir(path_of(&old))?.flatten() {
        let (from, to) = (entry.path(), folder.join(entry.file_name()));
        match entry.file_type()? {
            kind if kind.is_symlink() => symlink(fs::read_link(from)?, to)?,
            kind => {
                if kind.is_dir() { fs::create_dir(&to) } else { fs::write(&to, "") }?;
                // Another user's file may be gone by now.
                let _ = mount_bind_recursive(from, to);
            }
        }
    }
    Ok(())
}

impl Root {
    /// Builds the root, makes it this process's root, and enters `cwd`.
    pub fn enter(setup: &Setup, cwd: &Path) -> Result<Self> {
        let files = Files::connect().context("there is no port for the user's files")?;
        let machine = files.mount(MACHINE, "/lower".as_ref())?;
        let upper = mount_overlay()?;
        let scratch: &[&str] = if upper.is_some() { &[] } else { &["/run", "/tmp"] };

        // The target's own file systems may hide these, so they are put aside first.
        bind(&inside(&setup.guest_dir), Path::new(KEPT_GUEST))?;
        bind(&inside(cwd), Path::new(KEPT_CWD))?;
        if let Some(modules) = &setup.modules_dir {
            bind(&inside(modules), Path::new(KEPT_MODULES))?;
        }
        scratch.iter().try_for_each(|path| tmpfs(&inside(path)))?;
        if scratch.iter().any(|path| cwd.starts_with(path)) {
            bind(Path::new(KEPT_CWD), &inside(cwd))?;
        }
        if scratch.iter().any(|path| cwd == Path::new(path)) {
            make_writable(&inside(cwd))?;
        }
        bind(Path::new(KEPT_GUEST), &inside(GUEST_DIR))?;
        if setup.modules_dir.is_some() {
            let release = uname().release().to_string_lossy().into_owned();
            if let Err(error) = bind(Path::new(KEPT_MODULES), &inside("/lib/modules").join(release))
            {
                eprintln!("modprobe will find no modules: {error:#}");
            }
        }
        for (path, _) in KERNEL_MOUNTS {
            // A sandbox, such as that of a Nix build, may lack the folder.
            make_folder(&inside(path))?;
            mount_bind_recursive(path, inside(path))
                .with_context(|| format!("cannot mount {path}"))?;
        }
        if cwd.starts_with("/dev/shm") {
            bind(Path::new(KEPT_CWD), &inside(cwd))?;
        }
        let shares = setup.shares.iter().map(PathBuf::from);
        let lasting: Vec<_> = iter::once(RESULT_DIR.into()).chain(shares).collect();
        // The result comes last, as a share may be above it.
        for (tree, path) in (RESULT..).zip(&lasting).skip(1).chain([(RESULT, &lasting[0])]) {
            files.mount(tree, &inside(path))?;
        }

        // Move the new root over the initramfs first, since a plain chroot would forbid user
        // namespaces.
        env::set_current_dir(ROOT)?;
        mount_move(".", "/")?;
        rustix::process::chroot(".")?;
        env::set_current_dir(cwd).with_context(|| format!("cannot enter {cwd:?}"))?;
        Ok(Self { files, machine, upper, lasting })
    }

    /// Returns where the overlay keeps what has been written at `path`, if there is an overlay.
    pub fn written(&self, path: &Path) -> Option<PathBuf> {
        Some(path_of(self.upper.as_ref()?).join(relative(path)))
    }

    /// Makes the target see the user's files as they are now.
    pub fn refresh(&self, changes: &[Change]) {
        self.drop_unused_names();
        for change in changes {
            if let Change::Entry { file: Some(file), .. } = change {
                self.detach(&Path::new("/").join(file));
            }
        }
        changes.iter().for_each(|change| self.machine.invalidate(change));
        self.drop_unused_names();
    }

    /// The overlay caches names too. A remount drops those that are not in use, and nothing else.
    fn drop_unused_names(&self) {
        if self.upper.is_some() {
            let _ = mount_remount("/", MountFlags::empty(), c"");
        }
    }

    /// Has the overlay let go of a file's name, if a process has the file open.
    ///
    /// The overlay would otherwise answer `ESTALE` for as long as that process lives. Deleting the
    /// file is the only way to make it let go, and the whiteout that this leaves is then removed.
    fn detach(&self, path: &Path) {
        let is_unwritten = |upper: &PathBuf| upper.symlink_metadata().is_err();
        let Some(upper) = self.written(path).filter(is_unwritten) else { return };
        if is_cached(path) && is_throwaway(path) && fs::remove_file(path).is_ok() {
            let is_whiteout =
                upper.symlink_metadata().is_ok_and(|f| f.file_type().is_char_device());
            let _ = is_whiteout.then(|| fs::remove_file(upper));
        }
    }

    /// Returns once all that has been written to the result and the shares is on the user's machine.
    pub fn flush(&self) {
        rustix::fs::sync();
        // The pages of a mapping are written in the background, and this request waits behind them.
        self.lasting.iter().for_each(|folder| drop(rustix::fs::statvfs(folder)));
    }
}

/// Whether a file is on the overlay, and not in a share, where it would be the user's real one.
pub fn is_throwaway(path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path);
    let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
    folder.canonicalize().is_ok_and(|real| real == folder)
        && device(folder) == device("/".as_ref())
        && rustix::fs::statfs(folder).is_ok_and(|stat| stat.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}

/// Whether the kernel has a file's name in its cache. A kernel before 5.12 cannot tell, and is taken
/// to have it.
fn is_cached(path: &Path) -> bool {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    // Going through the folder caches whatever else the lookup needs.
    let Ok(folder) = open(path.with_file_name("."), flags, Mode::empty()) else { return false };
    let name = path.file_name().unwrap_or_default();
    !matches!(openat2(folder, name, flags, Mode::empty(), ResolveFlags::CACHED), Err(Errno::AGAIN))
}

/// Mounts the new root, and returns its upper layer if the kernel has overlayfs.
fn mount_overlay() -> Result<Option<File>> {
    mount("tmpfs", "/changes", "tmpfs", MountFlags::empty(), c"mode=755")?;
    fs::create_dir(UPPER)?;
    fs::create_dir("/changes/work")?;
    // Without `redirect_dir`, a folder of the user's could not be renamed. With `metacopy`, a file
    // in the upper layer could lack its data.
    let layers = c"lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work,\
                   redirect_dir=on,metacopy=off";
    match mount("overlay", ROOT, "overlay", MountFlags::empty(), layers) {
        Err(error) if error.downcast_ref() == Some(&Errno::NODEV) => {
            mount_move("/lower", ROOT)?;
            Ok(None)
        }
        result => result.and_then(|()| Ok(Some(File::open(UPPER)?))),
    }
}
