//! `0sim exec`: runs another command in a target, connected to our standard streams.

use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use zerosim_shared::agent::{Exit, FromJob, ToJob};
use zerosim_shared::channel::{self, Sender};
use zerosim_sys::status;
use zerosim_sys::terminal::{self, RawMode};

use super::{Ended, OperateError};
use crate::registry::Registered;
use crate::request::{Command, Request};
use crate::run::stdio;
use crate::run::verdict::Verdict;

/// How long [`output`] waits for a command to print. In a target that has hung, it never does.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct ExecArgs {
    /// Give the command a terminal, as the default shell has
    #[arg(short, long)]
    pub tty: bool,
    /// Run it as root, in a target that was started with --user
    #[arg(long)]
    pub root: bool,
    /// The target
    pub name: String,
    /// The command and its arguments [default: a shell]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

pub fn run(args: ExecArgs) -> Result<u8> {
    let target = super::find(Some(&args.name))?;
    let terminal = match (args.tty, args.command.is_empty()) {
        (true, _) => Some(terminal::size().ok_or(OperateError::NoTerminal)?),
        (false, is_shell) => terminal::size().filter(|_| is_shell),
    };
    let command = Command {
        argv: if args.command.is_empty() { vec!["bash".into()] } else { args.command },
        cwd: std::env::current_dir().unwrap_or_default().into(),
        terminal,
        term: terminal.and(std::env::var_os("TERM")),
        merges_output: terminal::shared_output().is_some(),
        as_root: args.root,
    };
    let (_, stream) = super::ask(&target, &Request::Exec(command))?;

    let job = Sender::new(stream.try_clone()?);
    let raw_mode = terminal.map(|_| enter_raw_mode(job.clone())).transpose()?;
    let (requests, queue) = mpsc::sync_channel(1);
    thread::spawn(move || stdio::feed_stdin(&queue, |input| job.send(&input)));
    let wants_stdin = || requests.try_send(()).unwrap_or(());
    let exit = follow(&stream, wants_stdin, &mut io::stdout(), &mut io::stderr());
    drop(raw_mode);
    match exit {
        Ok(Some(exit)) => {
            let Verdict { status, message, .. } = Verdict::exited(exit);
            message.inspect(|message| drop(writeln!(io::stderr(), "0sim: {message}")));
            Ok(status)
        }
        Ok(None) => Err(Ended(args.name).into()),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(status::INTERRUPTED),
        Err(error) => Err(error.into()),
    }
}

/// Puts the terminal in raw mode, and passes changes of its size on to the job. If a signal ends
/// us, the terminal's modes are restored first.
fn enter_raw_mode(job: Sender<ToJob>) -> io::Result<RawMode> {
    let mut signals = Signals::new([SIGWINCH, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let raw_mode = RawMode::enter()?;
    let saved = raw_mode.clone();
    thread::spawn(move || {
        for _ in signals.forever().take_while(|&signal| signal == SIGWINCH) {
            let _ = terminal::size().map(|size| job.send(&ToJob::Resize(size)));
        }
        drop(saved);
        std::process::exit(status::INTERRUPTED.into())
    });
    Ok(raw_mode)
}

/// Runs a command that reads no input in a target, and returns its stdout. Fails if that is over
/// `limit` bytes.
pub fn output(target: &Registered, argv: &[&str], limit: usize) -> Result<Vec<u8>> {
    let argv = argv.iter().map(Into::into).collect();
    let command = Command { argv, cwd: "/".into(), as_root: true, ..Command::default() };
    let (_, stream) = super::ask(target, &Request::Exec(command))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut output = io::Cursor::new(vec![0; limit].into_boxed_slice());
    let exit = follow(&stream, || {}, &mut output, &mut io::sink())?;
    anyhow::ensure!(exit == Some(Exit::Code(0)), "the target does not give it");
    Ok(output.get_ref()[..output.position() as usize].to_vec())
}

/// Copies a job's output until it exits, and returns its exit. Returns `None` if the target ends
/// first.
fn follow(
    stream: &UnixStream,
    wants_stdin: impl Fn(),
    stdout: &mut impl Write,
    stderr: &mut impl Write,
) -> io::Result<Option<Exit>> {
    let mut stream = BufReader::new(stream);
    while let Ok(message) = channel::receive(&mut stream) {
        match message {
            FromJob::WantsStdin => wants_stdin(),
            FromJob::Stdout(bytes) => stdout.write_all(&bytes).and_then(|()| stdout.flush())?,
            FromJob::Stderr(bytes) => stderr.write_all(&bytes)?,
            FromJob::Exited(exit) => return Ok(Some(exit)),
        }
    }
    Ok(None)
}
