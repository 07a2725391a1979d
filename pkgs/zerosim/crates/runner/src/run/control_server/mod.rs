//! Serves the commands that address a run, such as `0sim exec`, each in a thread.

mod jobs;
pub mod save;

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use zerosim_model::checkpoint::Part;
use zerosim_model::protocol::Control;
use zerosim_shared::agent::{FromJob, Job, JobId};
use zerosim_shared::channel::Sender;
use zerosim_shared::sync::lock;
use zerosim_sys::wire;

use self::save::{Occasion, Savable};
use super::events::Input;
use super::storage::Storage;
use super::verdict::Stop;
use crate::activity::Activity;
use crate::request::{Reply, Request, RunningKernel};

const MAX_COMMANDS: usize = 64;
const MAX_CONNECTIONS: usize = 2 * MAX_COMMANDS;
/// How long to wait for a request to arrive, or for a debugger to read. All other events wait while
/// a write to the debugger does.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait for the guard to answer a resume. It is longer than a guard takes to restart.
const GUARD_PATIENCE: Duration = Duration::from_secs(60);
const PAUSED: &str = "the target is paused; see 0sim status";

pub struct ControlServer {
    pub inputs: mpsc::SyncSender<Input>,
    /// The run's main job, whose environment the other jobs get.
    main: Job,
    kernel: RunningKernel,
    /// Whether whoever can reach the socket may use it, as for a declared target.
    is_public: bool,
    pub storage: OnceLock<Arc<Storage>>,
    /// Each `0sim exec` holds a clone of this, which counts them.
    commands: Arc<()>,
    refreshing: Mutex<()>,
    pub savable: OnceLock<Savable>,
    saving: Mutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The sender to the session. It is set once the session has been told to run the target.
    session: Option<Sender<Control>>,
    /// The address of the kernel's `_text`, if known. The outer option is set once the agent has
    /// been told to start.
    booted: Option<Option<u64>>,
    activity: Activity,
    last_job: JobId,
    jobs: HashMap<JobId, mpsc::SyncSender<FromJob>>,
    debugger: Option<Arc<UnixStream>>,
    /// Where the parts of a target go while it is being saved.
    parts: Option<mpsc::SyncSender<Part>>,
    /// Whether the command has ended, and the target waits to be saved.
    is_parked: bool,
    /// Whether it has been saved, and stays stopped.
    is_left: bool,
}

impl State {
    fn is_paused(&self) -> bool {
        self.activity == Activity::Paused
    }

    fn is_done_booting(&self) -> bool {
        self.booted.is_some() || matches!(self.activity, Activity::Paused | Activity::Hung)
    }
}

impl ControlServer {
    pub fn new(
        inputs: mpsc::SyncSender<Input>,
        main: Job,
        kernel: RunningKernel,
        is_public: bool,
    ) -> Arc<Self> {
        let (storage, commands, refreshing, savable, saving, state, changed) = Default::default();
        Arc::new(Self {
            inputs,
            main,
            kernel,
            is_public,
            storage,
            commands,
            refreshing,
            savable,
            saving,
            state,
            changed,
        })
    }

    pub fn listen(self: &Arc<Self>, listener: UnixListener) {
        let server = self.clone();
        thread::spawn(move || {
            // Each client's thread holds a clone of this, so its reference count counts the
            // clients.
            let clients = Arc::new(());
            for stream in listener.incoming().flatten() {
                if !server.is_public && !is_owner(&stream) {
                    let _ = decline(&stream, "that target is another user's");
                } else if Arc::strong_count(&clients) > MAX_CONNECTIONS {
                    let _ = decline(&stream, "too many commands are addressing that target");
                } else {
                    let (server, client) = (server.clone(), clients.clone());
                    let _ = thread::Builder::new().spawn(move || (server.serve(stream), client));
                }
            }
        });
    }

    pub fn launched(&self, session: Sender<Control>) {
        if let Some(storage) = self.storage.get() {
            storage.clone().report_space(session.clone());
        }
        self.change(|state| state.session = Some(session));
    }

    pub fn booted(&self, text_address: Option<u64>) {
        self.change(|state| state.booted = Some(text_address));
    }

    pub fn set_activity(&self, activity: Activity) {
        self.change(|state| state.activity = activity);
    }

    pub fn is_debugged(&self) -> bool {
        lock(&self.state).debugger.is_some()
    }

    /// Passes a message from the agent to a job's client, without waiting. If the agent sends more
    /// than `JOB_WINDOW` allows, the job is dropped.
    pub fn pass_to_job(&self, id: JobId, message: FromJob) {
        let jobs = &mut lock(&self.state).jobs;
        if jobs.get(&id).is_some_and(|job| job.try_send(message).is_err()) {
            jobs.remove(&id);
        }
    }

    pub fn pass_to_debugger(&self, bytes: &[u8]) {
        let Some(debugger) = lock(&self.state).debugger.clone() else { return };
        if (&*debugger).write_all(bytes).is_err() {
            let _ = debugger.shutdown(Shutdown::Both);
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait_until(&self, condition: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_while(lock(&self.state), |state| !condition(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, stream: UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let request = wire::receive(&stream);
        stream.set_read_timeout(None)?;
        match request {
            Ok(Request::Stop) => {
                // Reply first, as the run may be gone soon after it hears of the stop.
                let granted = wire::send(&stream, &Reply::Granted);
                let _ = self.inputs.send(Input::Stop(Stop::Asked));
                granted
            }
            Ok(Request::Resume) => self.resume(&stream),
            Ok(Request::Kernel) => {
                drop(self.wait_until(State::is_done_booting));
                wire::send(&stream, &Reply::Kernel(self.kernel()))
            }
            Ok(Request::KernelSoFar) => wire::send(&stream, &Reply::Kernel(self.kernel())),
            Ok(Request::Exec(command)) => self.exec(&stream, command),
            Ok(Request::Sysrq(key)) => self.sysrq(&stream, key),
            Ok(Request::Gdb) if is_owner(&stream) => self.debug(Arc::new(stream)),
            // Others may not debug, since gdb can give orders to QEMU itself.
            Ok(Request::Gdb) => decline(&stream, "only root may debug a declared target"),
            Ok(Request::Checkpoint { path, and_stop }) if is_owner(&stream) => {
                let occasion = if and_stop { Occasion::Leaving } else { Occasion::Running };
                self.checkpoint(&stream, path.as_ref(), occasion)
            }
            // Others could have this process write wherever it can.
            Ok(Request::Checkpoint { .. }) => {
                decline(&stream, "only root may save a declared target")
            }
            Err(_) => decline(&stream, "an older 0sim runs that target, and cannot do this"),
        }
    }

    fn resume(&self, stream: &UnixStream) -> io::Result<()> {
        let (answer, answers) = mpsc::channel();
        let _ = self.inputs.send(Input::Resume(answer));
        match answers.recv_timeout(GUARD_PATIENCE) {
            Ok(paused) => wire::send(stream, &paused.map_or(Reply::Granted, Reply::StillPaused)),
            Err(_) => decline(stream, "the platform's guard does not answer"),
        }
    }

    fn sysrq(&self, stream: &UnixStream, key: u8) -> io::Result<()> {
        let state = self.wait_until(|state| state.session.is_some());
        let session = state.session.clone().filter(|_| !state.is_paused());
        drop(state);
        match session {
            // Any other byte could be an order to QEMU.
            _ if !key.is_ascii_alphanumeric() => decline(stream, "a key is a letter or a digit"),
            Some(session) => session
                .send(&Control::Sysrq(key))
                .and_then(|()| wire::send(stream, &Reply::Granted)),
            None => decline(stream, PAUSED),
        }
    }

    /// Connects to QEMU's gdb stub from within this process, as a client would.
    pub fn own_debugger(self: &Arc<Self>) -> anyhow::Result<(UnixStream, RunningKernel)> {
        let ((ours, theirs), server) = (UnixStream::pair()?, self.clone());
        ours.set_read_timeout(Some(PATIENCE))?;
        thread::spawn(move || server.debug(Arc::new(theirs)));
        if let Reply::Declined(reason) = wire::receive(&ours)? {
            anyhow::bail!(reason);
        }
        Ok((ours, self.kernel()))
    }

    /// Calls `visit` with a stream to the stub, unless the target is being saved or must stay stopped.
    pub fn visit(self: &Arc<Self>, visit: &mut dyn FnMut(&UnixStream)) {
        let Ok(_turn) = self.saving.try_lock() else { return };
        if let Some((stream, _)) = (!self.is_left()).then(|| self.own_debugger().ok()).flatten() {
            visit(&stream);
        }
    }

    pub fn kernel(&self) -> RunningKernel {
        RunningKernel { text_address: lock(&self.state).booted.flatten(), ..self.kernel.clone() }
    }

    fn debug(&self, stream: Arc<UnixStream>) -> io::Result<()> {
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut state = self.wait_until(|state| state.session.is_some());
        if state.parts.is_some() {
            drop(state);
            return decline(&stream, "the target is being saved");
        }
        let is_free = state.debugger.is_none();
        let Some(session) = state.session.clone().filter(|_| is_free && !state.is_paused()) else {
            drop(state);
            return decline(
                &stream,
                if is_free { PAUSED } else { "a debugger is attached already" },
            );
        };
        // Reply while holding the lock, so that nothing from the stub comes before the reply.
        wire::send(&stream, &Reply::Granted)?;
        state.debugger = Some(stream.clone());
        drop(state);
        let _ = session.pump(&*stream, Control::Gdb);
        let left = session.send(&Control::Gdb(Vec::new()));
        lock(&self.state).debugger = None;
        left
    }
}

fn is_owner(stream: &UnixStream) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid.is_root() || peer.uid == geteuid())
}

fn decline(stream: &UnixStream, reason: &str) -> io::Result<()> {
    wire::send(stream, &Reply::Declined(reason.into()))
}
