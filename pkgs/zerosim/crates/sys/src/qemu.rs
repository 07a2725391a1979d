//! A QEMU command line, and the process that it starts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use command_fds::{CommandFdExt, FdMapping};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use crate::install::{Install, InstallError};
use crate::tool::call;

const PROGRAM: &str = "qemu-system-x86_64";
/// The id of a machine's network.
pub const NETWORK: &str = "net";

/// Finds the QEMU to run: the one in `$ZEROSIM_QEMU`, or else the one installed with 0sim, or else
/// the one on `PATH`.
pub fn locate() -> Result<PathBuf, InstallError> {
    if let Some(named) = named() {
        return which::which(&named).map_err(|_| InstallError::NamedQemu(named.into()));
    }
    let own = Install::locate().ok().and_then(|install| install.qemu());
    own.or_else(|| which::which(PROGRAM).ok()).ok_or(InstallError::NoQemu)
}

/// The QEMU that the user has named, if any.
pub fn named() -> Option<OsString> {
    std::env::var_os("ZEROSIM_QEMU").filter(|named| !named.is_empty())
}

/// QEMU's major and minor version numbers.
pub type Version = (u32, u32);

/// Returns the version of the QEMU that [`locate`] finds, both as numbers and as QEMU prints it.
pub fn version() -> Result<(Version, String)> {
    let banner = call(Command::new(locate()?).arg("--version"))?;
    let text = banner.split_whitespace().nth(3).context("QEMU does not tell its version")?;
    let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
    Ok(((numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)), text.into()))
}

#[derive(Debug)]
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    /// Starts the command line of a machine that has no devices, and ends instead of rebooting.
    /// Its QEMU can neither start a program nor gain privileges.
    pub fn bare() -> Self {
        let args = ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"];
        let mut line = Self(args.map(OsString::from).into());
        line.option("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny");
        line
    }

    pub fn flag(&mut self, name: &str) -> &mut Self {
        self.0.push(name.into());
        self
    }

    pub fn option(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.0.extend([name.into(), value.as_ref().into()]);
        self
    }

    /// Adds an option whose list of settings ends in a path. Commas in the path are doubled, so
    /// that QEMU does not take them for separators.
    pub fn option_with_path(&mut self, name: &str, settings: &str, path: &Path) -> &mut Self {
        let parts: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
        self.option(
            name,
            OsString::from_vec([settings.as_bytes(), &parts.join(&b",,"[..])].concat()),
        )
    }

    /// Adds virtio-serial ports, each with a name and the socket of its other end, which QEMU
    /// inherits.
    pub fn ports(&mut self, ports: &[(&str, RawFd)]) -> &mut Self {
        // Port 0 is kept for a console.
        self.option("-device", format!("virtio-serial-pci,max_ports={}", ports.len() + 1));
        for (name, fd) in ports {
            self.option("-chardev", format!("socket,id={name},fd={fd}"))
                .option("-device", format!("virtserialport,chardev={name},name={name}"));
        }
        self
    }

    /// Adds a character device that takes connections on a listening socket that QEMU inherits.
    pub fn listener(&mut self, id: &str, fd: RawFd) -> &mut Self {
        self.option("-chardev", format!("socket,id={id},fd={fd},server=on,wait=off"))
    }

    /// Adds a user-mode network, 10.0.`subnet`.0/24, which takes no connection from outside.
    pub fn network(&mut self, subnet: u8) -> &mut Self {
        self.option("-netdev", format!("user,id={NETWORK},net=10.0.{subnet}.0/24,ipv6=off"))
            .option("-device", format!("virtio-net-pci,netdev={NETWORK},romfile="))
    }

    pub fn to_shell(&self) -> String {
        let args = self.0.iter().map(|arg| arg.as_bytes());
        let line = shlex::bytes::Quoter::new().allow_nul(true).join(args).unwrap_or_default();
        format!("{PROGRAM} {}", String::from_utf8_lossy(&line))
    }

    /// Builds the command that starts QEMU. The process dies with the thread that spawns it,
    /// however that thread ends. It has its own process group, so that a Ctrl-C reaches us and not
    /// QEMU.
    pub fn command(&self) -> Command {
        let mut command = self.lasting_command();
        die_with_this_thread(command.process_group(0));
        command
    }

    pub fn lasting_command(&self) -> Command {
        tracing::debug!("starting {}", self.to_shell());
        // If no QEMU is found, use the bare name and let the spawn report the failure.
        let mut command = Command::new(locate().unwrap_or(PROGRAM.into()));
        command.args(&self.0).stdin(Stdio::null()).stdout(Stdio::null());
        command
    }
}

pub fn die_with_this_thread(command: &mut Command) {
    let parent = getpid();
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
        })
    };
}

/// Hands files to a command, under the numbers that its command line uses.
pub fn pass_fds(command: &mut Command, fds: impl IntoIterator<Item = (RawFd, OwnedFd)>) {
    let mappings = fds.into_iter().map(|(child_fd, parent_fd)| FdMapping { parent_fd, child_fd });
    command.fd_mappings(mappings.collect()).expect("a command line uses each number once");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_add_a_setting() {
        let mut line = CommandLine::bare();
        line.option_with_path("-drive", "file=", Path::new("/a b,readonly=off"));
        assert_eq!(line.0.last().unwrap(), "file=/a b,,readonly=off");
        assert!(line.to_shell().ends_with(" -drive 'file=/a b,,readonly=off'"));
    }
}
