//! `0sim-measure [--] COMMAND...`: runs a command as the measured phase, and times it.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, exit};

use anyhow::{Result, bail};

use crate::{clock, report, target};

/// Runs and times the command, and then exits with the status that a shell would give for it.
pub fn run(args: &[OsString]) -> Result<()> {
    let (program, args) = match args {
        [dashes, program, args @ ..] if dashes == "--" => (program, args),
        [program, args @ ..] if !program.as_encoded_bytes().starts_with(b"-") => (program, args),
        _ => bail!("usage: 0sim-measure [--] COMMAND..."),
    };
    let phase = target::begin_measuring();
    let (start, status, end) =
        (clock::now_ns(), Command::new(program).args(args).status(), clock::now_ns());
    drop(phase);

    let status = status.unwrap_or_else(|error| cannot_run("0sim-measure", program, &error));
    report::keep_metric("elapsed_ns", end - start)?;
    exit(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
}

pub fn cannot_run(tool: &str, program: &OsStr, error: &io::Error) -> ! {
    eprintln!("{tool}: cannot run {program:?}: {error}");
    exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
