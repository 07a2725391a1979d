//! Starts a job's command, and tells how it ended.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, WaitStatus};
use rustix::termios::{Winsize, tcsetwinsize};
use zerosim_shared::agent::{Exit, GUEST_DIR, Job, RESULT_DIR, ResourceLimit, TerminalSize, User};
use zerosim_shared::procfs::Counters;

/// The most that Linux lets a process have, until `fs.nr_open` is raised.
const MAX_OPEN_FILES: u64 = 1 << 20;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Our ends of a running command's streams. It has no `stderr` of its own if that goes with `stdout`.
pub struct Process {
    pub pid: Pid,
    pub stdin: File,
    pub stdout: File,
    pub stderr: Option<File>,
    pub terminal: Option<File>,
}

/// Both ends of a command's streams.
struct Streams {
    theirs: [OwnedFd; 3],
    stdin: File,
    stdout: File,
    stderr: Option<File>,
    terminal: Option<File>,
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
    let Streams { theirs, stdin, stdout, stderr, terminal } = streams(job)?;
    if let Some(user) = &job.user {
        // Otherwise the command could not open `/dev/stdout` and the like.
        theirs.iter().try_for_each(|stream| fchown(stream, Some(user.uid), None))?;
    }
    let [their_stdin, their_stdout, their_stderr] = theirs;
    command.stdin(their_stdin).stdout(their_stdout).stderr(their_stderr);
    let job = Job { argv: Vec::new(), env: Vec::new(), ..job.clone() };
    // SAFETY: `become_job` only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(move || become_job(&job)) };
    Ok(Process { pid: Pid::from_child(&command.spawn()?), stdin, stdout, stderr, terminal })
}

/// Gives this process a session of its own, and the job's terminal, limits and user.
fn become_job(job: &Job) -> io::Result<()> {
    rustix::process::setsid()?;
    if job.terminal.is_some() {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    for &ResourceLimit { resource, soft, hard } in &job.limits {
        let most = if resource == libc::RLIMIT_NOFILE { MAX_OPEN_FILES } else { u64::MAX };
        let limit = libc::rlimit { rlim_cur: soft.min(most), rlim_max: hard.min(most) };
        // SAFETY: the kernel reads one `rlimit`, which outlives the call.
        check(unsafe { libc::setrlimit(resource, &limit) })?;
    }
    if let Some(User { uid, gid, groups }) = &job.user {
        // SAFETY: the kernel reads `groups`, which outlives the call. The others take no pointer.
        unsafe {
            check(libc::setgroups(groups.len(), groups.as_ptr()))?;
            check(libc::setgid(*gid))?;
            check(libc::setuid(*uid))?;
        }
    }
    Ok(())
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Gives the command the user's environment and `$ZEROSIM_OUT`. The guest's own programs go last on
/// `PATH`, for whatever the user's machine lacks.
fn set_environment(command: &mut Command, job: &Job) {
    let path = job.env.iter().find(|(name, _)| name == "PATH");
    let mut path = path.map_or(DEFAULT_PATH.into(), |(_, value)| value.clone());
    path.push(format!(":{GUEST_DIR}/bin"));
    command.env_clear().envs(job.env.clone()).env("PATH", path).env("ZEROSIM_OUT", RESULT_DIR);
}

/// Makes a terminal if the job wants one, or else pipes.
fn streams(job: &Job) -> io::Result<Streams> {
    if let Some(size) = job.terminal {
        let pty = rustix_openpty::openpty(None, Some(&winsize(size)))?;
        let ours = File::from(pty.controller);
        return Ok(Streams {
            theirs: [pty.user.try_clone()?, pty.user.try_clone()?, pty.user],
            stdin: ours.try_clone()?,
            stdout: ours.try_clone()?,
            stderr: None,
            terminal: Some(ours),
        });
    }
    let pipe = || pipe_with(PipeFlags::CLOEXEC);
    let ((their_stdin, stdin), (stdout, their_stdout)) = (pipe()?, pipe()?);
    let (stderr, their_stderr) = if job.merges_output {
        (None, their_stdout.try_clone()?)
    } else {
        pipe().map(|(ours, theirs)| (Some(ours.into()), theirs))?
    };
    let theirs = [their_stdin, their_stdout, their_stderr];
    Ok(Streams { theirs, stdin: stdin.into(), stdout: stdout.into(), stderr, terminal: None })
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
