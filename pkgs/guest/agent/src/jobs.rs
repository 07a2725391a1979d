//! Runs the main job and any others, with their standard streams carried over the channel.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, kill_process_group,
};
use zerosim_shared::agent::{Exit, FromAgent, FromJob, JOB_WINDOW, Job, JobId, MAIN_JOB, ToJob};
use zerosim_shared::channel::Sender;
use zerosim_shared::sync::lock;

use crate::command;
use crate::output::Output;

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
    terminal: Option<File>,
    window: mpsc::Receiver<()>,
}

#[derive(Default)]
struct Table {
    running: HashMap<JobId, Running>,
    /// How many processes have been started.
    spawns: u64,
    /// The thread that gives the main job's exit. See [`Jobs::start`].
    main: Option<JoinHandle<Exit>>,
    /// The threads that carry the output of every main job that this target has had.
    carriers: Vec<JoinHandle<io::Result<()>>>,
    /// The names that their standard inputs have in `/proc`, such as `pipe:[123]`.
    inputs: Vec<PathBuf>,
    is_closed: bool,
}

#[derive(Clone)]
pub struct Jobs {
    /// The lock is held across a spawn and across a reap. Otherwise init could reap a child before
    /// it is listed, or one that failed to exec and that the standard library waits for itself.
    table: Arc<Mutex<Table>>,
    has_spawned: Arc<Condvar>,
    platform: Sender<FromAgent>,
}

pub fn signal_all(signal: i32) {
    // SAFETY: kill() touches no memory. For init, -1 means every other process of the target.
    unsafe { libc::kill(-1, signal) };
}

const HUNG_UP: Exit = Exit::Signal(libc::SIGHUP as u8);

impl Jobs {
    /// Starts the thread that reaps every process. It calls `main_ended` after a main job's.
    pub fn new(platform: Sender<FromAgent>, main_ended: impl Fn() + Send + 'static) -> Self {
        let jobs = Self { table: Arc::default(), has_spawned: Arc::default(), platform };
        let reaper = jobs.clone();
        thread::spawn(move || {
            loop {
                if reaper.reap() == Some(MAIN_JOB) {
                    main_ended();
                }
            }
        });
        jobs
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// An earlier main job that still runs is left to itself, but for its output.
    pub fn start_main(&self, job: &Job) -> Result<(), Exit> {
        self.start(MAIN_JOB, job).map(|main| self.lock().main = Some(main))
    }

    /// Whether the main job's command has ended.
    pub fn is_over(&self) -> bool {
        self.lock().running.get(&MAIN_JOB).is_none_or(|job| matches!(job.body, Body::Reaped))
    }

    /// Waits until the output of the main job's command has been sent, and returns how it ended.
    pub fn exit(&self) -> Exit {
        let main = self.lock().main.take();
        main.and_then(|main| main.join().ok()).unwrap_or(HUNG_UP)
    }

    pub fn inputs(&self) -> Vec<PathBuf> {
        self.lock().inputs.clone()
    }

    /// Ends every process, starts no more, and waits until their output has been sent.
    pub fn kill_all(&self) {
        let mut table = self.lock();
        table.is_closed = true;
        signal_all(libc::SIGKILL);
        table.carriers.drain(..).for_each(|carrier| drop(carrier.join()));
    }

    pub fn hang_up_others(&self) {
        let ids: Vec<_> = self.lock().running.keys().copied().collect();
        ids.into_iter().filter(|&id| id != MAIN_JOB).for_each(|id| self.deliver(id, ToJob::HangUp));
    }

    /// Starts a job. Returns a thread that ends, with the job's exit, once the command has ended
    /// and its output has been sent.
    fn start(&self, id: JobId, job: &Job) -> Result<JoinHandle<Exit>, Exit> {
        let pipe = pipe_with(PipeFlags::CLOEXEC);
        let (lives, alive) = pipe.map_err(|error| Exit::NotExecutable(error.to_string()))?;
        let mut table = self.lock();
        if table.is_closed {
            return Err(Exit::NotExecutable("the target is ending".into()));
        }
        let command::Process { pid, stdin, stdout, stderr, terminal } = command::spawn(job)?;
        table.spawns += 1;
        self.has_spawned.notify_all();
        let (chunks, input) = mpsc::channel();
        let (tokens, window) = mpsc::sync_channel(JOB_WINDOW);
        let (ended, status) = mpsc::channel();
        if id == MAIN_JOB {
            table.inputs.extend(std::fs::read_link(format!("/proc/self/fd/{}", stdin.as_raw_fd())));
        }
        let body = Body::Process { pid, ended };
        table.running.insert(id, Running { body, stdin: chunks, terminal, window });

        let platform = self.platform.clone();
        thread::spawn(move || feed(id, stdin, &input, &platform));
        let (lives, window) = (Arc::new(lives), (id != MAIN_JOB).then_some(tokens));
        let (sending, sent) = mpsc::channel::<()>();
        let wraps: [fn(Vec<u8>) -> FromJob; 2] = [FromJob::Stdout, FromJob::Stderr];
        for (stream, wrap) in [stdout].into_iter().chain(stderr).zip(wraps) {
            let output = Output { id, stream, wrap, lives: lives.clone(), window: window.clone() };
            let (platform, sending) = (self.platform.clone(), sending.clone());
            let carrier = thread::spawn(move || {
                output.send_own(&platform)?;
                drop(sending);
                if id == MAIN_JOB { output.send_rest(&platform) } else { Ok(()) }
            });
            table.carriers.extend((id == MAIN_JOB).then_some(carrier));
        }
        Ok(thread::spawn(move || {
            let exit = status.recv().map_or(HUNG_UP, command::classify);
            drop(alive);
            let _ = sent.recv();
            exit
        }))
    }

    pub fn exec(&self, id: JobId, job: &Job) {
        let (started, jobs) = (self.start(id, job), self.clone());
        thread::spawn(move || {
            let exit = started.map_or_else(Some, |job| job.join().ok())?;
            jobs.lock().running.remove(&id);
            jobs.platform.send(&FromAgent::Job(id, FromJob::Exited(exit))).ok()
        });
    }

    /// Starts a job whose input and output are those of a connection to a server in the target.
    pub fn connect(&self, id: JobId, port: u16) {
        let jobs = self.clone();
        // A target that is short of memory may fail to start a thread. The client then waits.
        let _ = thread::Builder::new().spawn(move || {
            let exit = Exit::Code(jobs.relay(id, port).is_err().into());
            jobs.lock().running.remove(&id);
            jobs.platform.send(&FromAgent::Job(id, FromJob::Exited(exit)))
        });
    }

    fn relay(&self, id: JobId, port: u16) -> io::Result<()> {
        let loopback: [SocketAddr; 2] =
            [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        let socket = Arc::new(TcpStream::connect(&loopback[..])?);
        socket.set_nodelay(true)?;
        let ((stdin, input), (tokens, window)) = (mpsc::channel(), mpsc::sync_channel(JOB_WINDOW));
        let body = Body::Connection(socket.clone());
        self.lock().running.insert(id, Running { body, stdin, terminal: None, window });

        let (writer, platform) = (socket.clone(), self.platform.clone());
        thread::Builder::new().spawn(move || {
            let _ = feed(id, &*writer, &input, &platform);
            writer.shutdown(Shutdown::Write)
        })?;
        self.platform.pump_while(&*socket, |chunk| {
            tokens.send(()).ok().map(|()| FromAgent::Job(id, FromJob::Stdout(chunk)))
        })
    }

    pub fn deliver(&self, id: JobId, message: ToJob) {
        let running = &mut self.lock().running;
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
    fn reap(&self) -> Option<JobId> {
        let (spawns, peek) = (self.lock().spawns, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let peeked = rustix::process::waitid(WaitId::All, peek);
        let mut table = self.lock();
        if matches!(peeked, Err(Errno::CHILD)) {
            drop(self.has_spawned.wait_while(table, |table| table.spawns == spawns));
            return None;
        }
        let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
        table.running.iter_mut().find_map(|(&id, job)| {
            let Body::Process { pid: its, ended } = &job.body else { return None };
            let _ = (*its == pid).then(|| ended.send(status))?;
            job.body = Body::Reaped;
            Some(id)
        })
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
