//! Runs the jobs other than the main one: commands from `0sim exec`, and forwarded connections.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use zerosim_model::protocol::Control;
use zerosim_shared::agent::{Exit, FromJob, JOB_WINDOW, Job, JobId, MAIN_JOB, ToAgent, ToJob};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::sync::lock;
use zerosim_sys::{status, wire};

use super::{ControlServer, MAX_COMMANDS, PAUSED, State, decline};
use crate::activity::Activity;
use crate::request::{Command, Reply};

/// So many changes to files fit in one message, however long their paths are.
const CHANGES_AT_ONCE: usize = 1000;
const HUNG: &str = "the target has hung; see 0sim stacks";

impl ControlServer {
    /// Makes room for a job, once the target has booted, or says why there is none. Also returns
    /// what the agent says of the job.
    pub fn open_job(&self) -> Result<(OpenJob<'_>, mpsc::Receiver<FromJob>), &'static str> {
        let mut state = self.wait_until(State::is_done_booting);
        let session = match (&state.session, state.booted) {
            _ if state.is_paused() => return Err(PAUSED),
            (Some(_), Some(_)) if state.activity == Activity::Hung => return Err(HUNG),
            (Some(session), Some(_)) => session.clone(),
            _ => return Err("the target has hung in its boot; see 0sim stacks"),
        };
        // Besides its output, a job may have a request for input and its exit on their way.
        let (job, messages) = mpsc::sync_channel(JOB_WINDOW + 2);
        state.last_job = state.last_job.checked_add(1).unwrap_or(MAIN_JOB + 1);
        let id = state.last_job;
        state.jobs.insert(id, job);
        Ok((OpenJob { id, session, server: self }, messages))
    }

    /// Tells the agent which of the user's files have changed since its target looked at them.
    pub fn refresh(&self, session: &Sender<Control>) -> io::Result<()> {
        // Another command must not start between our finding the changes and sending them.
        let _turn = lock(&self.refreshing);
        let mut changes = self.storage.get().map_or(Vec::new(), |storage| storage.changes());
        while !changes.is_empty() {
            let batch = changes.drain(..changes.len().min(CHANGES_AT_ONCE)).collect();
            session.send(&Control::Agent(ToAgent::Changed(batch)))?;
        }
        Ok(())
    }

    pub(super) fn exec(&self, stream: &UnixStream, command: Command) -> io::Result<()> {
        let counted = self.commands.clone();
        if Arc::strong_count(&counted) > MAX_COMMANDS + 1 {
            return decline(stream, &format!("it runs {MAX_COMMANDS} commands already"));
        }
        let (job, messages) = match self.open_job() {
            Ok(opened) => opened,
            Err(reason) => return decline(stream, reason),
        };
        wire::send(stream, &Reply::Granted)?;

        self.refresh(&job.session)?;
        let Command { argv, cwd, terminal, term, merges_output, as_root } = command;
        let mut task = Job { argv, cwd, terminal, merges_output, ..self.main.clone() };
        task.env.extend(term.map(|term| ("TERM".into(), term)));
        task.user.take_if(|_| as_root);
        job.start(|id| ToAgent::Exec(id, task))?;
        thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(input @ (ToJob::Stdin(_) | ToJob::Resize(_))) =
                    channel::receive(&mut &*stream)
                {
                    let _ = job.send(input);
                }
                job.stop_listening();
            });
            self.pass_output(&job, &messages, stream).and(stream.shutdown(Shutdown::Both))
        })
    }

    /// Passes a job's output to its client. If the target hangs, the client is told so. A job that
    /// has started is still waited for then, since it may itself be why nothing else can run.
    fn pass_output(
        &self,
        job: &OpenJob,
        messages: &mpsc::Receiver<FromJob>,
        client: &UnixStream,
    ) -> io::Result<()> {
        let client = Sender::new(client.try_clone()?);
        let (mut has_started, mut has_told) = (false, false);
        loop {
            let message = match messages.recv_timeout(Duration::from_secs(1)) {
                Ok(message) => message,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(_) if has_told || lock(&self.state).activity != Activity::Hung => continue,
                Err(_) => {
                    client.send(&FromJob::Stderr(format!("0sim: {HUNG}\n").into()))?;
                    if !has_started {
                        return client.send(&FromJob::Exited(Exit::Code(status::SIMULATOR)));
                    }
                    has_told = true;
                    continue;
                }
            };
            has_started = true;
            client.send(&message)?;
            match message {
                FromJob::Stdout(_) | FromJob::Stderr(_) => job.send(ToJob::Taken)?,
                FromJob::WantsStdin => {}
                FromJob::Exited(_) => return Ok(()),
            }
        }
    }
}

/// A job other than the main one. Dropping this hangs it up.
pub struct OpenJob<'a> {
    id: JobId,
    session: Sender<Control>,
    server: &'a ControlServer,
}

impl OpenJob<'_> {
    pub fn start(&self, order: impl FnOnce(JobId) -> ToAgent) -> io::Result<()> {
        self.session.send(&Control::Agent(order(self.id)))
    }

    pub fn send(&self, message: ToJob) -> io::Result<()> {
        self.session.send(&Control::job(self.id, message))
    }

    fn stop_listening(&self) {
        lock(&self.server.state).jobs.remove(&self.id);
    }
}

impl Drop for OpenJob<'_> {
    fn drop(&mut self) {
        self.stop_listening();
        let _ = self.send(ToJob::HangUp);
    }
}
