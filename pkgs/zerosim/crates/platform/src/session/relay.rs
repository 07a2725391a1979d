//! Carries messages between a run and its target's agent, which may be paused or have gone wrong.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use zerosim_model::protocol::{Control, Ending, Event};
use zerosim_shared::agent::{FromAgent, FromJob, MAIN_JOB, ToAgent, ToJob};
use zerosim_shared::channel::{self, Sender};

use super::guard_client::GuardClient;
use crate::clock::TargetClock;

/// The most bytes that may be queued for the agent before it counts as broken. A working agent has
/// only one chunk of input on its way for each job.
const MAX_QUEUED_INPUT: usize = 16 << 20;

/// Passes the run's messages to the agent, the debugger and the guard, until the run ends. It never
/// waits for the target, so that a paused one can still be stopped, resumed or debugged.
pub fn controls(
    mut input: impl Read,
    agent: UnixStream,
    debugger: &mpsc::Sender<Vec<u8>>,
    guard: &GuardClient,
) -> Ending {
    let (to_agent, queue) = mpsc::channel();
    let queued = Arc::new(AtomicUsize::new(0));
    let (agent, unsent) = (Sender::new(agent), queued.clone());
    thread::spawn(move || {
        for message in queue {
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
                let _ = to_agent.send(message);
            }
            Ok(Control::Gdb(bytes)) => drop(debugger.send(bytes)),
            Ok(Control::Resume) => guard.resume(),
            _ => return Ending::Stopped,
        }
    }
}

fn weight(message: &ToAgent) -> usize {
    let payload = if let ToAgent::Job(_, ToJob::Stdin(chunk)) = message { chunk.len() } else { 0 };
    size_of::<ToAgent>() + payload
}

/// Passes the agent's messages to the run, and returns how the target ended. Returns `None` if QEMU
/// is ending by itself.
pub fn agent(
    mut agent: UnixStream,
    events: &Sender<Event>,
    first_output: &OnceLock<Instant>,
    guard: &GuardClient,
    clock: Option<&TargetClock>,
) -> Option<Ending> {
    loop {
        let message = match channel::receive(&mut agent) {
            Ok(FromAgent::Job(MAIN_JOB, FromJob::Exited(exit))) => {
                return Some(Ending::Exited(exit));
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
        if let FromAgent::Job(MAIN_JOB, FromJob::Stdout(bytes) | FromJob::Stderr(bytes)) = &message
        {
            first_output.get_or_init(Instant::now);
            guard.count_output(bytes.len());
        }
        if let Err(error) = events.send(&Event::Agent(message)) {
            return Some(Ending::Failed(format!("cannot pass on the target's output: {error}")));
        }
    }
}
