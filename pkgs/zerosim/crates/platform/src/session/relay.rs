//! Carries messages between a run and its target's agent, which may be paused or have gone wrong.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::net::{SendFlags, send};
use zerosim_model::profile::Phase;
use zerosim_model::protocol::{Control, Ending, Event};
use zerosim_shared::agent::{FromAgent, FromJob, MAIN_JOB, Stage, ToAgent, ToJob};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::scheduling::{self, Waking};

use super::checkpoint::save::Cue;
use super::guard_client::GuardClient;
use super::link::{Line, Link};
use super::profile::Feed;
use crate::clock::TargetClock;
use crate::qemu_args::target::BREAK;

/// The most bytes that may be queued for the agent before it counts as broken. A working agent has
/// only one chunk of input on its way for each job.
const MAX_QUEUED_INPUT: usize = 16 << 20;
const LARGE_REPLY: usize = 16 << 10;

/// Passes the run's messages to the agent, the debugger and the guard, until the run ends. It never
/// waits for the target, so that a paused one can still be stopped, resumed or debugged.
pub fn controls(
    mut input: impl Read,
    (agent, console): (Sender<ToAgent>, UnixStream),
    debugger: &mpsc::Sender<Vec<u8>>,
    saver: &mpsc::Sender<Cue>,
    guard: &GuardClient,
    link: &Link,
) -> Ending {
    let (to_agent, queue) = mpsc::channel();
    let queued = Arc::new(AtomicUsize::new(0));
    let (unsent, cue) = (queued.clone(), saver.clone());
    thread::spawn(move || {
        for message in queue {
            // A save waits its turn, so that the saved target has had all that came before.
            let Some(message) = message else {
                let _ = cue.send(Cue::Save);
                continue;
            };
            // An agent that is gone is noticed by its reader.
            let _ = agent.send(&message);
            unsent.fetch_sub(weight(&message), Ordering::Relaxed);
        }
    });
    loop {
        match channel::receive(&mut input) {
            Ok(Control::Agent(message)) => {
                if queued.fetch_add(weight(&message), Ordering::Relaxed) > MAX_QUEUED_INPUT {
                    return Ending::Failed("the target's agent does not read its channel".into());
                }
                let _ = to_agent.send(Some(message));
            }
            Ok(Control::Gdb(bytes)) => drop(debugger.send(bytes)),
            Ok(Control::Sysrq(key)) => {
                // A paused QEMU reads nothing, and the key is then dropped.
                let _ = send(&console, &[BREAK, &[key]].concat(), SendFlags::DONTWAIT);
            }
            Ok(Control::Answer(asker, answer)) => link.answer(asker, answer.map(|a| a.into_vec())),
            Ok(Control::Taken(bytes)) => link.taken(bytes),
            Ok(Control::Space(space)) => guard.note_space(space),
            Ok(Control::Resume) => guard.resume(),
            Ok(Control::Save) => drop(to_agent.send(None)),
            Ok(Control::GoOn) => drop(saver.send(Cue::GoOn)),
            _ => return Ending::Stopped,
        }
    }
}

fn weight(message: &ToAgent) -> usize {
    let payload = if let ToAgent::Job(_, ToJob::Stdin(chunk)) = message { chunk.len() } else { 0 };
    size_of::<ToAgent>() + payload
}

/// Carries the target's requests for files to the run, and the replies back.
///
/// QEMU's main thread hands a reply to the target a page at a time, and the target hands each page
/// back. For a large reply, neither is to interrupt the other. That lasts until the next small reply
/// or sample, since the main thread should otherwise serve a device at once.
pub fn files(mut port: &UnixStream, line: &Line, qemu: u32) -> io::Result<()> {
    let mut requests = BufReader::new(port);
    loop {
        let request = channel::receive_frame(&mut requests)?;
        line.hold(|| {
            let reply = line.ask(Event::Files(request))?;
            let is_large = reply.len() > LARGE_REPLY;
            scheduling::set(qemu, if is_large { Waking::Waits } else { Waking::Preempts });
            // One write, so that the target is not woken for the length alone.
            let length = (reply.len() as u32).to_le_bytes();
            let written = port.write_vectored(&[IoSlice::new(&length), IoSlice::new(&reply)])?;
            port.write_all(length.get(written..).unwrap_or_default())?;
            port.write_all(&reply[written.saturating_sub(length.len())..])
        })?;
    }
}

/// The steps of a target's life that its session acts on.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Booted,
    /// The command has written something.
    Output,
    /// What the target does from here on is not measured.
    Measured,
}

fn phase_after(message: &FromAgent) -> Option<Phase> {
    match message {
        FromAgent::Booted { .. } => Some(Phase::Preparing),
        FromAgent::Stage(Stage::Running | Stage::Measuring) => Some(Phase::Command),
        FromAgent::Stage(Stage::Over) => Some(Phase::Clearing),
        FromAgent::Uptime(_) => Some(Phase::Over),
        _ => None,
    }
}

/// Passes the agent's messages to the run, and returns how the target ended. Returns `None` if QEMU
/// is ending by itself. `reached` is called once for each step.
pub fn agent(
    agent: UnixStream,
    events: &Sender<Event>,
    reached: impl Fn(Step),
    frozen: impl Fn(u32),
    guard: &GuardClient,
    (clock, feed): (Option<&TargetClock>, Option<&Feed>),
) -> Option<Ending> {
    let (mut agent, mut steps) = (BufReader::new(agent), Vec::new());
    loop {
        let message = match channel::receive(&mut agent) {
            Ok(FromAgent::Job(MAIN_JOB, FromJob::Exited(exit))) => {
                return Some(Ending::Exited(exit));
            }
            Ok(FromAgent::Frozen(token)) => {
                frozen(token);
                continue;
            }
            Ok(message) => message,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Some(Ending::Failed(format!("the target's agent sent garbage: {error}")));
            }
            Err(_) => return None,
        };
        if let (FromAgent::Stage(stage), Some(clock)) = (&message, clock) {
            if let Err(error) = clock.enter(*stage) {
                return Some(Ending::Failed(format!("cannot set the idle policy: {error}")));
            }
        }
        if let Some((feed, phase)) = feed.zip(phase_after(&message)) {
            // A run that has gone is noticed below.
            let _ = feed.mark(phase);
        }
        if let (Some(feed), FromAgent::Mappings(_) | FromAgent::ModulesChanged) = (feed, &message) {
            // The profiler dates these by the last sample that it has had.
            let _ = feed.flush();
        }
        let step = match &message {
            FromAgent::Booted { .. } => Some(Step::Booted),
            FromAgent::Job(MAIN_JOB, FromJob::Stdout(bytes) | FromJob::Stderr(bytes)) => {
                guard.count_output(bytes.len());
                Some(Step::Output)
            }
            FromAgent::Uptime(_) => Some(Step::Measured),
            _ => None,
        };
        if let Some(step) = step.filter(|step| !steps.contains(step)) {
            steps.push(step);
            reached(step);
        }
        if let Err(error) = events.send(&Event::Agent(message)) {
            return Some(Ending::Failed(format!("cannot pass on the target's output: {error}")));
        }
    }
}
