//! What a bare kernel needs before anything else: its own file systems, drivers and loopback.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{io, mem};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use zerosim_shared::agent::MODULES_DIR;

/// The kernel's file systems, by mount point.
pub const KERNEL_MOUNTS: [(&str, &str); 3] =
    [("/dev", "devtmpfs"), ("/proc", "proc"), ("/sys", "sysfs")];

/// Those that a command may want, and a kernel may lack.
const OPTIONAL_MOUNTS: [(&str, &str); 5] = [
    ("/dev/pts", "devpts"),
    ("/dev/shm", "tmpfs"),
    ("/sys/fs/cgroup", "cgroup2"),
    ("/sys/kernel/debug", "debugfs"),
    ("/sys/kernel/tracing", "tracefs"),
];

const MODULE_INIT_COMPRESSED_FILE: i32 = 4;

pub fn prepare() -> Result<()> {
    for (path, kind) in KERNEL_MOUNTS {
        mount(kind, path, kind, MountFlags::empty(), c"")?;
    }
    for (path, kind) in OPTIONAL_MOUNTS {
        let _ = mount(kind, path, kind, MountFlags::empty(), c"");
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    load_modules()?;
    rustix::system::sethostname(b"target")?;
    if let Err(error) = raise_loopback() {
        eprintln!("The target has no loopback interface: {error}");
    }
    Ok(())
}

pub fn mount(source: &str, path: &str, kind: &str, flags: MountFlags, data: &CStr) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {path}"))?;
    rustix::mount::mount(source, path, kind, flags, data)
        .with_context(|| format!("cannot mount {kind} on {path}"))
}

fn load_modules() -> Result<()> {
    let entries = fs::read_dir(Path::new("/").join(MODULES_DIR))?;
    let mut modules: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        let plain = module.extension().is_some_and(|extension| extension == "ko");
        let flags = if plain { 0 } else { MODULE_INIT_COMPRESSED_FILE };
        match rustix::system::finit_module(File::open(&module)?, c"", flags) {
            Ok(()) | Err(Errno::EXIST) => fs::remove_file(&module)?,
            Err(error) => {
                Err(error).with_context(|| format!("cannot load {}", module.display()))?
            }
        }
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: `ifreq` is plain data, valid when zeroed.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
