//! Starts a job's command, and tells how it ended.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, WaitStatus};
use rustix::termios::{Winsize, tcsetwinsize};
use zerosim_shared::agent::{Exit, GUEST_DIR, Job, RESULT_DIR, TerminalSize};
use zerosim_shared::procfs::Counters;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Our ends of a running command's streams. A command on a terminal has no separate `stderr`.
pub struct Process {
    pub pid: Pid,
    pub stdin: File,
    pub stdout: File,
    pub stderr: Option<File>,
    pub terminal: Option<File>,
}

pub fn spawn(job: &Job) -> Result<Process, Exit> {
    let program = job.argv.first().map_or(OsStr::new(""), |program| program);
    try_spawn(program, job).map_err(|error| explain(program, &error))
}

fn try_spawn(program: &OsStr, job: &Job) -> io::Result<Process> {
    let mut command = Command::new(program);
    command.args(job.argv.iter().skip(1));
    // If the target has no such folder, the job starts where the main job did.
    if Path::new(&job.cwd).is_dir() {
        command.current_dir(&job.cwd);
    }
    set_environment(&mut command, job);
    let terminal = attach_stdio(&mut command, job.terminal)?;

    let mut child = command.spawn()?;
    let end = |pipe: Option<OwnedFd>| match (pipe, &terminal) {
        (Some(pipe), _) => Ok(pipe.into()),
        (None, Some(terminal)) => terminal.try_clone(),
        (None, None) => Err(ErrorKind::BrokenPipe.into()),
    };
    Ok(Process {
        pid: Pid::from_child(&child),
        stdin: end(child.stdin.take().map(Into::into))?,
        stdout: end(child.stdout.take().map(Into::into))?,
        stderr: child.stderr.take().map(|pipe| OwnedFd::from(pipe).into()),
        terminal,
    })
}

/// Gives the command the user's environment and `$ZEROSIM_OUT`. The guest's own programs go last on
/// `PATH`, for whatever the user's machine lacks.
fn set_environment(command: &mut Command, job: &Job) {
    let path = job.env.iter().find(|(name, _)| name == "PATH");
    let mut path = path.map_or(DEFAULT_PATH.into(), |(_, value)| value.clone());
    path.push(format!(":{GUEST_DIR}/bin"));
    command.env_clear().envs(job.env.clone()).env("PATH", path).env("ZEROSIM_OUT", RESULT_DIR);
}

/// Gives the command a session of its own, on a terminal if `size` is given or else on pipes.
/// Returns our side of the terminal.
fn attach_stdio(command: &mut Command, size: Option<TerminalSize>) -> io::Result<Option<File>> {
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            if size.is_some() {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            Ok(())
        })
    };
    let Some(size) = size else {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        return Ok(None);
    };
    let pty = rustix_openpty::openpty(None, Some(&winsize(size)))?;
    command.stdin(pty.user.try_clone()?).stdout(pty.user.try_clone()?).stderr(pty.user);
    Ok(Some(pty.controller.into()))
}

fn winsize(size: TerminalSize) -> Winsize {
    Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
}

pub fn resize(terminal: &File, size: TerminalSize) {
    let _ = tcsetwinsize(terminal, winsize(size));
}

pub fn classify(status: WaitStatus) -> Exit {
    let oom_kills = Counters::vmstat().map_or(0, |vmstat| vmstat.get("oom_kill"));
    let exit = match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal as u8),
        None => Exit::Code(status.exit_status().unwrap_or_default() as u8),
    };
    // A shell passes on its child's SIGKILL as 137.
    match exit {
        Exit::Signal(9) | Exit::Code(137) if oom_kills > 0 => Exit::OutOfMemory,
        exit => exit,
    }
}

fn explain(program: &OsStr, error: &io::Error) -> Exit {
    let name = program.to_string_lossy();
    if error.kind() != ErrorKind::NotFound {
        return Exit::NotExecutable(format!("{name}: not executable in the target: {error}"));
    }
    // "No such file" also stands for a file that is there, when its interpreter is not.
    let Some(file) = name.contains('/').then(|| File::open(program).ok()).flatten() else {
        return Exit::NotFound(format!("{name}: command not found in the target"));
    };
    let mut line = Vec::new();
    let _ = BufReader::new(file.take(256)).read_until(b'\n', &mut line);
    Exit::NotFound(match String::from_utf8_lossy(&line).strip_prefix("#!") {
        Some(rest) => format!("{name}: interpreter {:?} not found", rest.trim_end_matches('\n')),
        None => format!("{name}: its dynamic loader was not found"),
    })
}
