//! Runs the system's own programs, such as `lvm` and `systemctl`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Gives what the program printed, or an error with its complaint.
pub fn call(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output =
        command.env("LC_ALL", "C").output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
