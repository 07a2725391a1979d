//! Gives the target what a distribution's init would: its host name, its modules on demand, and the
//! files in `/etc` that cannot be the user's own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::mount_bind;
use rustix::system::uname;
use zerosim_shared::agent::{GUEST_DIR, Job, Setup, User};

use crate::root::is_throwaway;

const HOST_NAME: &str = "target";
/// The devices that any user may open, as udev would have it.
const PUBLIC_DEVICES: [&str; 2] = ["/dev/fuse", "/dev/net/tun"];

/// Only the host name is needed to go on. A failure of the rest goes to the console.
pub fn prepare(setup: &Setup, job: &Job) -> Result<()> {
    rustix::system::sethostname(HOST_NAME.as_bytes())?;
    let steps = [
        resolve_host_name(),
        if setup.is_unprivileged { lock_passwords() } else { Ok(()) },
        if setup.modules_dir.is_some() { load_modules_on_demand() } else { Ok(()) },
        make_temporary_folder(job),
        job.user.as_ref().map_or(Ok(()), hand_over),
    ];
    for error in steps.into_iter().filter_map(Result::err) {
        eprintln!("The target differs from a plain machine: {error:#}");
    }
    for device in PUBLIC_DEVICES {
        let _ = fs::set_permissions(device, Permissions::from_mode(0o666));
    }
    Ok(())
}

/// Lets a command that is not root use the scratch disk and huge pages, if the target has them.
fn hand_over(user: &User) -> Result<()> {
    for path in ["/dev/vda", "/dev/hugepages"].map(Path::new).iter().filter(|path| path.exists()) {
        chown(path, Some(user.uid), Some(user.gid))
            .with_context(|| format!("cannot give you {}", path.display()))?;
    }
    Ok(())
}

/// Shows the target other contents for a file in `/etc`, and leaves the user's file alone.
pub fn replace(path: &str, text: &str, mode: u32) -> Result<()> {
    let write = |path: &Path| {
        // The file may be a link, to a service that the target lacks.
        let _ = fs::remove_file(path);
        fs::write(path, text).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
    };
    let replaced = if is_throwaway(path.as_ref()) {
        write(path.as_ref())
    } else {
        let ours = Path::new("/run/0sim").join(path.replace('/', "-"));
        write(&ours).and_then(|()| Ok(mount_bind(&ours, path)?))
    };
    replaced.with_context(|| format!("cannot replace {path}"))
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn resolve_host_name() -> Result<()> {
    let hosts = format!("127.0.1.1 {HOST_NAME}\n{}\n127.0.0.1 localhost\n", read("/etc/hosts"));
    replace("/etc/hosts", &hosts, 0o644)
}

/// `su` and `useradd` fail if root cannot read the shadow files. These have no password in them.
fn lock_passwords() -> Result<()> {
    for (public, shadow, rest) in
        [("/etc/passwd", "/etc/shadow", ":*:::::::\n"), ("/etc/group", "/etc/gshadow", ":*::\n")]
    {
        let entries = read(public);
        let names = entries.lines().filter_map(|line| Some(line.split_once(':')?.0));
        if Path::new(shadow).exists() {
            replace(shadow, &names.flat_map(|name| [name, rest]).collect::<String>(), 0o600)?;
        }
    }
    Ok(())
}

fn load_modules_on_demand() -> Result<()> {
    // The user's machine need not have a modprobe. A kernel without modules has no such setting.
    let _ = fs::write("/proc/sys/kernel/modprobe", format!("{GUEST_DIR}/bin/modprobe"));
    // Opening one of these devices loads its driver.
    let release = uname().release().to_string_lossy().into_owned();
    for (name, kind, number) in
        read(format!("/lib/modules/{release}/modules.devname")).lines().filter_map(device)
    {
        let path = Path::new("/dev").join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        // It is there already if its driver has been loaded.
        let _ = mknodat(CWD, path, kind, Mode::from_raw_mode(0o600), number);
    }
    Ok(())
}

/// Parses a line of `modules.devname`, such as `tun net/tun c10:200`.
fn device(line: &str) -> Option<(&str, FileType, u64)> {
    let [_module, name, number] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let (kind, number) = number.split_at_checked(1)?;
    let (major, minor) = number.split_once(':')?;
    let kind = if kind == "b" { FileType::BlockDevice } else { FileType::CharacterDevice };
    Some((name, kind, makedev(major.parse().ok()?, minor.parse().ok()?)))
}

/// `$TMPDIR` may lie in `/dev/shm`, or another folder of which the target has an empty one.
fn make_temporary_folder(job: &Job) -> Result<()> {
    let folder = job.env.iter().find(|(name, _)| name == "TMPDIR").map(|(_, dir)| Path::new(dir));
    let is_ours =
        |folder: &&Path| ["/dev/shm", "/run", "/tmp"].iter().any(|f| folder.starts_with(f));
    let Some(folder) = folder.filter(is_ours).filter(|folder| !folder.exists()) else {
        return Ok(());
    };
    fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o1777)))
        .context("cannot make $TMPDIR")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_devname_gives_a_device_and_a_comment_none() {
        let tun = ("net/tun", FileType::CharacterDevice, makedev(10, 200));
        assert_eq!(device("tun net/tun c10:200"), Some(tun));
        assert_eq!(device("# Device nodes to trigger on-demand module loading."), None);
    }
}
