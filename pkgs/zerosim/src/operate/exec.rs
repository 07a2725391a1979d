//! `0sim exec`: another command in a target, with our standard streams.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use zerosim_shared::agent::{Exit, FromJob, ToJob};
use zerosim_shared::channel::{self, Sender};

use super::Ended;
use super::request::{Command, Request};
use crate::cli::ExecArgs;
use crate::limits::Refusal;
use crate::listing::Listed;
use crate::result::status;
use crate::run::stdio::{self, RawMode};
use crate::run::verdict::Verdict;

pub fn run(args: ExecArgs) -> Result<u8> {
    let target = super::find(Some(&args.name))?;
    let terminal = match (args.tty, args.command.is_empty()) {
        (true, _) => Some(stdio::terminal_size().ok_or(Refusal::NoTerminal)?),
        (false, is_shell) => stdio::terminal_size().filter(|_| is_shell),
    };
    let command = Command {
        argv: if args.command.is_empty() { vec!["bash".into()] } else { args.command },
        cwd: std::env::current_dir().unwrap_or_default().into(),
        terminal,
        term: terminal.and(std::env::var_os("TERM")),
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

/// Passes on a change of size. On a signal, the terminal gets its modes back first.
fn enter_raw_mode(job: Sender<ToJob>) -> io::Result<RawMode> {
    let mut signals = Signals::new([SIGWINCH, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let raw_mode = RawMode::enter()?;
    let saved = raw_mode.clone();
    thread::spawn(move || {
        for _ in signals.forever().take_while(|&signal| signal == SIGWINCH) {
            let _ = stdio::terminal_size().map(|size| job.send(&ToJob::Resize(size)));
        }
        drop(saved);
        std::process::exit(status::INTERRUPTED.into())
    });
    Ok(raw_mode)
}

/// What a command that reads no input prints, up to `limit` bytes.
pub fn output(target: &Listed, argv: &[&str], limit: usize) -> Result<Vec<u8>> {
    let argv = argv.iter().map(Into::into).collect();
    let command = Command { argv, cwd: "/".into(), terminal: None, term: None };
    let (_, stream) = super::ask(target, &Request::Exec(command))?;
    stream.set_read_timeout(Some(super::gdb::PATIENCE))?;
    let mut output = io::Cursor::new(vec![0; limit].into_boxed_slice());
    let exit = follow(&stream, || {}, &mut output, &mut io::sink())?;
    anyhow::ensure!(exit == Some(Exit::Code(0)), "the target does not give it");
    Ok(output.get_ref()[..output.position() as usize].to_vec())
}

/// Gives `None` if the target ends first.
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
