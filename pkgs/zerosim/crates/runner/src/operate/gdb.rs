//! `0sim gdb`: runs gdb on a target's kernel, with its symbols where KASLR has put them.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGQUIT};
use zerosim_sys::{files, qemu};

use super::{OperateError, exec};
use crate::activity::Activity;
use crate::kernel::executable::Executable;
use crate::kernel::symbols;
use crate::registry::Registered;
use crate::request::{Request, RunningKernel};
use crate::stacks;

/// The most bytes of `/proc/kallsyms` that are read. Debian's kernel has 7 MiB.
const MAX_KALLSYMS: usize = 256 << 20;

pub fn run(name: Option<&str>, vmlinux: Option<PathBuf>, args: &[OsString]) -> Result<u8> {
    let program = which::which("gdb").map_err(|_| OperateError::NoGdb)?;
    let target = super::find(name)?;
    // The folder's path goes into gdb's commands, where it cannot be quoted. Its path in `/proc`
    // needs no quotes.
    let scratch = tempfile::tempdir()?;
    let folder = files::open_folder(scratch.path())?;
    files::make_private(&folder)?;
    let path = files::path_for_others(&folder);

    let kernel = super::running_kernel(&target, &Request::Kernel)?;
    // This is refused if another gdb holds the target. The target runs on until something is sent.
    let (_, stub) = super::ask(&target, &Request::Gdb)?;
    let symbols = match load_symbols(&target, &kernel, &stub, vmlinux.as_deref(), &path) {
        Err(error) if vmlinux.is_some() => {
            return Err(OperateError::Symbols(error).into());
        }
        symbols => symbols,
    };
    let listener = files::listen_in(&folder, "socket")?;

    let mut commands = vec!["set architecture i386:x86-64".into(), "set remotetimeout 60".into()];
    match symbols {
        Ok(command) => commands.push(command),
        Err(error) => writeln!(io::stderr(), "0sim: no symbols, try --vmlinux: {error:#}")?,
    }
    commands.push(format!("target remote {}/socket", path.display()));
    thread::spawn(move || relay(&listener.accept()?.0, &stub));

    // Ctrl-C is for gdb, which gets it from the terminal too.
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut gdb = Command::new(program);
    gdb.arg("--quiet").args(commands.iter().flat_map(|command| ["-ex", command])).args(args);
    qemu::die_with_this_thread(&mut gdb);
    let status = gdb.status().context("cannot start gdb")?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default() as u8)
}

/// Prepares the kernel's symbols in `scratch`, and returns the gdb command that loads them.
fn load_symbols(
    target: &Registered,
    kernel: &RunningKernel,
    stub: &UnixStream,
    vmlinux: Option<&Path>,
    scratch: &Path,
) -> Result<String> {
    let file = scratch.join("vmlinux");
    let offset = if let Some(vmlinux) = vmlinux.or(kernel.vmlinux.as_deref().map(Path::new)) {
        let linked = symbols::text_address(vmlinux, &kernel.release)?;
        std::os::unix::fs::symlink(vmlinux.canonicalize()?, &file)?;
        offset(kernel, stub, linked, || Executable::of_vmlinux(vmlinux))?
    } else if target.entry.activity == Some(Activity::Hung) || kernel.text_address.is_none() {
        let image = kernel.image.as_ref().context("a target that has hung cannot list its own")?;
        let executable = Executable::of_image(Path::new(image))?;
        symbols::write(&executable.symbols()?, &file)?;
        offset(kernel, stub, executable.text, || Ok(executable))?
    } else {
        let kallsyms = exec::output(target, &["cat", "/proc/kallsyms"], MAX_KALLSYMS);
        symbols::write_from_kallsyms(&kallsyms.context("cannot read /proc/kallsyms")?, &file)?;
        0
    };
    Ok(format!("symbol-file -o {offset:#x} {}", file.display()))
}

/// Returns how far KASLR has moved a kernel that was linked at `linked`. If the target has not
/// said, its memory is searched.
fn offset(
    kernel: &RunningKernel,
    stub: &UnixStream,
    linked: u64,
    executable: impl FnOnce() -> Result<Executable>,
) -> io::Result<u64> {
    match kernel.text_address.map_or_else(|| stacks::find_text(stub, &executable()?), Ok) {
        Ok(text) => Ok(text.wrapping_sub(linked)),
        Err(error) => writeln!(io::stderr(), "0sim: symbols need nokaslr: {error:#}").map(|()| 0),
    }
}

fn relay(gdb: &UnixStream, stub: &UnixStream) -> io::Result<()> {
    let copy = |mut from: &UnixStream, mut to: &UnixStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(stub, gdb));
        copy(gdb, stub)
    })
}
