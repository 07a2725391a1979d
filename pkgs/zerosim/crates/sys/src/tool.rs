//! Runs other programs, such as `lvm` and `systemctl`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs a program and returns its stdout. If it fails, the error holds its stderr.
pub fn call(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    tracing::debug!("running {command:?}");
    let output =
        command.env("LC_ALL", "C").output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Makes `command` start in a new session, so that it misses the signals that a terminal or a shell
/// sends to our process group.
pub fn in_own_session(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}

/// Whether this process ignores a signal, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, valid when zeroed, and the call only writes it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), Into::into)
}
