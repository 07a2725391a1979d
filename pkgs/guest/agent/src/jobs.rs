//! Runs the main job and any others, with their standard streams carried over the channel.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, kill_process_group,
};
use zerosim_shared::agent::{
    Exit, FromAgent, FromJob, JOB_WINDOW, Job, JobId, MAIN_JOB, ToAgent, ToJob,
};
use zerosim_shared::channel::{self, CHUNK, Sender};
use zerosim_shared::scheduling::{self, Waking};

use crate::ending::Ending;
use crate::root::Root;
use crate::{command, leftovers};

/// After this much output, the rest is gathered into large chunks. Until then each write is passed
/// on at once, so that doing so is no part of whatever the command measures next.
const BULK_OUTPUT: usize = 256 << 10;

/// Limits the output of a job other than the main one: how much may be in flight, and how long it
/// is read for.
#[derive(Clone)]
struct Leash {
    /// Holds a token for each chunk that is on its way.
    window: mpsc::SyncSender<()>,
    /// The read end of a pipe whose other end is closed when the command ends.
    lives: Arc<OwnedFd>,
}

/// One of a job's output streams. With a leash, it ends once the command has ended and nothing is
/// left to read, even if a child of the command still holds the other end.
struct Output(File, Option<Leash>);

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(Leash { lives, .. }) = &self.1 {
            // Poll `lives` first, so that output from just before the command's end is seen.
            let mut fds = [PollFd::new(lives, PollFlags::IN), PollFd::new(&self.0, PollFlags::IN)];
            poll(&mut fds, None)?;
            if fds[1].revents().is_empty() {
                return Ok(0);
            }
        }
        self.0.read(buffer)
    }
}

/// What a job is.
enum Body {
    Process {
        pid: Pid,
        /// Receives the process's status.
        ended: mpsc::Sender<WaitStatus>,
    },
    /// A process that has been reaped, and whose id may now be another's.
    Reaped,
    Connection(Arc<TcpStream>),
}

struct Running {
    body: Body,
    stdin: mpsc::Sender<Vec<u8>>,
    /// The name of the job's standard input in `/proc`, such as `pipe:[123]`.
    stdin_name: PathBuf,
    terminal: Option<File>,
    window: mpsc::Receiver<()>,
}

#[derive(Clone)]
struct Jobs {
    /// The running jobs. The lock is held across a spawn and across a reap. Otherwise init could
    /// reap a child before it is listed, or one that failed to exec and that the standard library
    /// waits for itself.
    running: Arc<Mutex<HashMap<JobId, Running>>>,
    platform: Sender<FromAgent>,
}

/// Runs the main job, and returns once it has ended and all its output has been sent.
pub fn run(
    job: &Job,
    root: &Arc<Root>,
    ending: &Arc<Ending>,
    port: File,
    platform: &Sender<FromAgent>,
) -> io::Result<Exit> {
    let jobs = Jobs { running: Arc::default(), platform: platform.clone() };
    let main = match jobs.start(MAIN_JOB, job) {
        Ok(main) => main,
        Err(exit) => return Ok(exit),
    };
    let (listener, files, ending) = (jobs.clone(), root.clone(), ending.clone());
    thread::spawn(move || listener.listen(port, &files, &ending));
    while jobs.reap()? != Some(MAIN_JOB) {}

    let stdin_name = jobs.lock().get(&MAIN_JOB).map(|job| job.stdin_name.clone());
    if let Some(warning) = leftovers::await_writers(&root.lasting, &stdin_name.unwrap_or_default())
    {
        platform.send(&FromAgent::Warning(warning))?;
    }
    // Hold the lock from here on, so that no more jobs start.
    let _running = jobs.lock();
    // What the command left running would keep its output open for ever.
    signal_all(libc::SIGKILL);
    main.join().map_err(|_| io::Error::other("lost the command's output"))
}

fn signal_all(signal: i32) {
    // SAFETY: kill() touches no memory. For init, -1 means every other process of the target.
    unsafe { libc::kill(-1, signal) };
}

impl Jobs {
    fn lock(&self) -> MutexGuard<'_, HashMap<JobId, Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a job. Returns a thread that ends, with the job's exit, once the command has ended
    /// and its output has been sent.
    fn start(&self, id: JobId, job: &Job) -> Result<JoinHandle<Exit>, Exit> {
        let pipe = pipe_with(PipeFlags::CLOEXEC);
        let (lives, alive) = pipe.map_err(|error| Exit::NotExecutable(error.to_string()))?;
        let mut running = self.lock();
        let command::Process { pid, stdin, stdout, stderr, terminal } = command::spawn(job)?;
        let (chunks, input) = mpsc::channel();
        let (tokens, window) = mpsc::sync_channel(JOB_WINDOW);
        let (ended, status) = mpsc::channel();
        let stdin_name = std::fs::read_link(format!("/proc/self/fd/{}", stdin.as_raw_fd()));
        let (stdin_name, body) = (stdin_name.unwrap_or_default(), Body::Process { pid, ended });
        running.insert(id, Running { body, stdin: chunks, stdin_name, terminal, window });

        let platform = self.platform.clone();
        thread::spawn(move || feed(id, stdin, &input, &platform));
        let leash = (id != MAIN_JOB).then_some(Leash { window: tokens, lives: lives.into() });
        let stderr = stderr.map(|stderr| self.forward(id, stderr, FromJob::Stderr, leash.clone()));
        let stdout = self.forward(id, stdout, FromJob::Stdout, leash);
        Ok(thread::spawn(move || {
            let exit = status.recv().map_or(Exit::Signal(libc::SIGHUP as u8), command::classify);
            drop(alive);
            stderr.into_iter().chain([stdout]).for_each(|output| drop(output.join()));
            exit
        }))
    }

    fn forward(
        &self,
        id: JobId,
        output: File,
        wrap: fn(Vec<u8>) -> FromJob,
        leash: Option<Leash>,
    ) -> JoinHandle<io::Result<()>> {
        let platform = self.platform.clone();
        thread::spawn(move || {
            let (pipe, total) = (output.try_clone()?, Cell::new(0));
            platform.pump_while(Output(output, leash.clone()), |chunk| {
                let before = total.replace(total.get() + chunk.len());
                if (before..total.get()).contains(&BULK_OUTPUT) {
                    let _ = fcntl_setpipe_size(&pipe, CHUNK);
                    scheduling::set(0, Waking::Waits);
                }
                let has_room = leash.as_ref().is_none_or(|leash| leash.window.send(()).is_ok());
                has_room.then(|| FromAgent::Job(id, wrap(chunk)))
            })
        })
    }

    fn listen(&self, port: File, root: &Root, ending: &Ending) {
        let mut port = BufReader::new(port);
        while let Ok(message) = channel::receive(&mut port) {
            match message {
                ToAgent::Exec(id, job) => self.exec(id, &job),
                ToAgent::Job(id, message) => self.deliver(id, message),
                ToAgent::Connect(id, port) => self.connect(id, port),
                ToAgent::Changed(changes) => root.refresh(&changes),
                ToAgent::WrapUp => {
                    signal_all(libc::SIGSTOP);
                    let _ = ending.finish();
                }
                ToAgent::Start(..) => {}
            }
        }
    }

    fn exec(&self, id: JobId, job: &Job) {
        let (started, jobs) = (self.start(id, job), self.clone());
        thread::spawn(move || {
            let exit = started.map_or_else(Some, |job| job.join().ok())?;
            jobs.lock().remove(&id);
            jobs.platform.send(&FromAgent::Job(id, FromJob::Exited(exit))).ok()
        });
    }

    /// Starts a job whose input and output are those of a connection to a server in the target.
    fn connect(&self, id: JobId, port: u16) {
        let jobs = self.clone();
        // A target that is short of memory may fail to start a thread. The client then waits.
        let _ = thread::Builder::new().spawn(move || {
            let exit = Exit::Code(jobs.relay(id, port).is_err().into());
            jobs.lock().remove(&id);
            jobs.platform.send(&FromAgent::Job(id, FromJob::Exited(exit)))
        });
    }

    fn relay(&self, id: JobId, port: u16) -> io::Result<()> {
        let loopback: [SocketAddr; 2] =
            [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        let socket = Arc::new(TcpStream::connect(&loopback[..])?);
        socket.set_nodelay(true)?;
        let ((stdin, input), (tokens, window)) = (mpsc::channel(), mpsc::sync_channel(JOB_WINDOW));
        let (body, stdin_name) = (Body::Connection(socket.clone()), PathBuf::new());
        self.lock().insert(id, Running { body, stdin, stdin_name, terminal: None, window });

        let (writer, platform) = (socket.clone(), self.platform.clone());
        thread::Builder::new().spawn(move || {
            let _ = feed(id, &*writer, &input, &platform);
            writer.shutdown(Shutdown::Write)
        })?;
        self.platform.pump_while(&*socket, |chunk| {
            tokens.send(()).ok().map(|()| FromAgent::Job(id, FromJob::Stdout(chunk)))
        })
    }

    fn deliver(&self, id: JobId, message: ToJob) {
        let mut running = self.lock();
        let Some(job) = running.get(&id) else { return };
        match message {
            ToJob::Stdin(chunk) => drop(job.stdin.send(chunk)),
            ToJob::Resize(size) => job.terminal.iter().for_each(|t| command::resize(t, size)),
            ToJob::Taken => drop(job.window.try_recv()),
            ToJob::HangUp => {
                match &job.body {
                    Body::Process { pid, .. } => drop(kill_process_group(*pid, Signal::HUP)),
                    Body::Connection(socket) => drop(socket.shutdown(Shutdown::Both)),
                    Body::Reaped => {}
                }
                running.remove(&id);
            }
        }
    }

    /// Waits for any child and reaps it, as orphans become init's children too. Returns the child's
    /// job, if it was one.
    fn reap(&self) -> io::Result<Option<JobId>> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::All, peek))?;
        let mut running = self.lock();
        let Some((pid, status)) = rustix::process::wait(WaitOptions::NOHANG)? else {
            return Ok(None);
        };
        Ok(running.iter_mut().find_map(|(&id, job)| {
            let Body::Process { pid: its, ended } = &job.body else { return None };
            let _ = (*its == pid).then(|| ended.send(status))?;
            job.body = Body::Reaped;
            Some(id)
        }))
    }
}

fn feed(
    id: JobId,
    mut stdin: impl Write,
    input: &mpsc::Receiver<Vec<u8>>,
    platform: &Sender<FromAgent>,
) -> io::Result<()> {
    loop {
        platform.send(&FromAgent::Job(id, FromJob::WantsStdin))?;
        match input.recv() {
            Ok(chunk) if !chunk.is_empty() => stdin.write_all(&chunk)?,
            _ => return Ok(()),
        }
    }
}
