//! Runs the job's command, with its standard streams carried over the channel.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, WaitStatus};
use rustix::termios::{Winsize, tcsetwinsize};
use zerosim_shared::agent::{Exit, FromAgent, GUEST_DIR, Job, RESULT_DIR, TerminalSize, ToAgent};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::procfs::Counters;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn run(job: &Job, port: File, platform: &Sender<FromAgent>) -> Result<Exit> {
    let program = job.argv.first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(&job.argv[1..]);
    set_environment(&mut command, job);
    let terminal = attach_stdio(&mut command, job.terminal)?;

    let spawned = command.spawn();
    // It holds the command's side of the terminal open.
    drop(command);
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => return Ok(explain(program, &error)),
    };

    let (stdin, outputs) = match &terminal {
        Some(terminal) => {
            let output = forward(terminal.try_clone()?, platform, FromAgent::Stdout);
            (terminal.try_clone()?, vec![output])
        }
        None => {
            let stdin = OwnedFd::from(child.stdin.take().context("no stdin")?);
            let stdout = child.stdout.take().context("no stdout")?;
            let stderr = child.stderr.take().context("no stderr")?;
            let outputs = vec![
                forward(stdout, platform, FromAgent::Stdout),
                forward(stderr, platform, FromAgent::Stderr),
            ];
            (File::from(stdin), outputs)
        }
    };
    let (chunks, input) = mpsc::channel();
    let requests = platform.clone();
    thread::spawn(move || feed(stdin, &input, &requests));
    thread::spawn(move || listen(port, &chunks, terminal.as_ref()));

    let status = reap_until(Pid::from_child(&child))?;
    // What the command left running would keep its output open for ever.
    // SAFETY: kill() touches no memory. For init, -1 means every other process of the target.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    for output in outputs {
        let _ = output.join();
    }
    Ok(classify(status, Counters::vmstat().map_or(0, |vmstat| vmstat.get("oom_kill"))))
}

/// The user's environment, with the guest's own programs for whatever the machine lacks.
fn set_environment(command: &mut Command, job: &Job) {
    let path = job.env.iter().find(|(name, _)| name == "PATH");
    let mut path = path.map_or(DEFAULT_PATH.into(), |(_, value)| value.clone());
    path.push(format!(":{GUEST_DIR}/bin"));
    command.env_clear().envs(job.env.clone()).env("PATH", path).env("ZEROSIM_OUT", RESULT_DIR);
}

/// Gives the command a session of its own, on pipes or on a terminal, whose other side it returns.
fn attach_stdio(command: &mut Command, size: Option<TerminalSize>) -> Result<Option<File>> {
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
    let pty = rustix_openpty::openpty(None, Some(&winsize(size))).context("no terminal")?;
    command.stdin(pty.user.try_clone()?).stdout(pty.user.try_clone()?).stderr(pty.user);
    Ok(Some(pty.controller.into()))
}

fn winsize(size: TerminalSize) -> Winsize {
    Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn forward(
    output: impl Read + Send + 'static,
    platform: &Sender<FromAgent>,
    wrap: fn(Vec<u8>) -> FromAgent,
) -> JoinHandle<io::Result<()>> {
    let platform = platform.clone();
    thread::spawn(move || platform.pump(output, wrap))
}

fn feed(
    mut stdin: File,
    input: &mpsc::Receiver<Vec<u8>>,
    platform: &Sender<FromAgent>,
) -> io::Result<()> {
    loop {
        platform.send(&FromAgent::WantsStdin)?;
        match input.recv() {
            Ok(chunk) if !chunk.is_empty() => stdin.write_all(&chunk)?,
            _ => return Ok(()),
        }
    }
}

fn listen(mut port: File, chunks: &mpsc::Sender<Vec<u8>>, terminal: Option<&File>) {
    while let Ok(message) = channel::receive(&mut port) {
        match (message, terminal) {
            (ToAgent::Stdin(chunk), _) => drop(chunks.send(chunk)),
            (ToAgent::Resize(size), Some(terminal)) => drop(tcsetwinsize(terminal, winsize(size))),
            _ => {}
        }
    }
}

/// Orphans become init's children, and are reaped on the way.
fn reap_until(command: Pid) -> io::Result<WaitStatus> {
    loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == command => return Ok(status),
            _ => {}
        }
    }
}

fn classify(status: WaitStatus, oom_kills: u64) -> Exit {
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
