//! Prepares a freshly booted kernel: mounts its own file systems and loads its drivers.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, setrlimit};
use zerosim_shared::agent::MODULES_DIR;

/// The kernel's file systems, by mount point.
pub const KERNEL_MOUNTS: [(&str, &str); 3] =
    [("/dev", "devtmpfs"), ("/proc", "proc"), ("/sys", "sysfs")];

/// The file systems that a command may want, but that a kernel may lack.
const OPTIONAL_MOUNTS: [(&str, &str, &CStr); 8] = [
    ("/dev/hugepages", "hugetlbfs", c""),
    ("/dev/mqueue", "mqueue", c""),
    ("/dev/pts", "devpts", c"gid=5,mode=620"),
    ("/dev/shm", "tmpfs", c""),
    ("/sys/fs/bpf", "bpf", c"mode=700"),
    ("/sys/fs/cgroup", "cgroup2", c""),
    ("/sys/kernel/debug", "debugfs", c""),
    ("/sys/kernel/tracing", "tracefs", c""),
];

/// The hard limit that systemd gives.
const MAX_OPEN_FILES: u64 = 512 << 10;

pub fn prepare() -> Result<()> {
    for (path, kind) in KERNEL_MOUNTS {
        mount(kind, path, kind, MountFlags::empty(), c"")?;
    }
    for (path, kind, options) in OPTIONAL_MOUNTS {
        let _ = mount(kind, path, kind, MountFlags::empty(), options);
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    // Each forwarded connection takes several files.
    let most = Some(MAX_OPEN_FILES);
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    load_modules()
}

pub fn mount(
    source: &str,
    path: impl AsRef<Path>,
    kind: &str,
    flags: MountFlags,
    data: &CStr,
) -> Result<()> {
    let path = path.as_ref();
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
    rustix::mount::mount(source, path, kind, flags, data)
        .with_context(|| format!("cannot mount {kind} on {}", path.display()))
}

fn load_modules() -> Result<()> {
    let entries = fs::read_dir(Path::new("/").join(MODULES_DIR))?;
    let mut modules: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        match rustix::system::finit_module(File::open(&module)?, c"", 0) {
            Ok(()) | Err(Errno::EXIST) => fs::remove_file(&module)?,
            Err(error) => {
                Err(error).with_context(|| format!("cannot load {}", module.display()))?
            }
        }
    }
    Ok(())
}

/// Finds the address of `_text` in `/proc/kallsyms`. Only the start of the list is read, since it
/// is in order of address and only per-CPU variables come earlier.
pub fn text_address() -> Option<u64> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    lines.take(4096).find_map(|line| u64::from_str_radix(line.strip_suffix(" T _text")?, 16).ok())
}
