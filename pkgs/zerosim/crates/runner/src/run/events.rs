//! The queue of all that a run's main thread waits for, signals included.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use zerosim_model::budget::Gauge;
use zerosim_model::protocol::{Ending, Event};
use zerosim_sys::{status, tool};

use super::verdict::Stop;

/// A signal that comes this soon after another is the same request. timeout(1) signals both its
/// command and that command's group.
const ECHO: Duration = Duration::from_millis(250);

pub enum Input {
    Event(Event),
    /// The target has ended. The string is the last part of its console.
    Ended(Ending, String),
    /// The connection to the session has closed. Nothing more comes from it.
    Disconnected,
    Stop(Stop),
    /// A request to resume the target. The answer is the gauge that it is still paused for, if any.
    Resume(mpsc::Sender<Option<Gauge>>),
    Resized,
    /// The end of `--save`, with the checkpoint's id.
    Saved(anyhow::Result<String>),
}

pub struct Events {
    pub sender: mpsc::SyncSender<Input>,
    pub receiver: mpsc::Receiver<Input>,
    finished: Arc<AtomicBool>,
}

impl Events {
    pub fn with_signals() -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(64);
        let finished = Arc::new(AtomicBool::new(false));
        let mut signals = Signals::new([SIGWINCH])?;
        for signal in [SIGINT, SIGTERM, SIGQUIT, SIGHUP] {
            if signal != SIGHUP || !tool::is_ignored(signal) {
                let status = status::INTERRUPTED.into();
                signal_hook::flag::register_conditional_shutdown(signal, status, finished.clone())?;
                signals.add_signal(signal)?;
            }
        }
        let inputs = sender.clone();
        thread::spawn(move || {
            let mut last = None::<Instant>;
            signals.forever().try_for_each(|signal| match signal {
                SIGWINCH => inputs.send(Input::Resized).ok(),
                _ if last.is_some_and(|last| last.elapsed() < ECHO) => Some(()),
                signal => {
                    last = Some(Instant::now());
                    inputs.send(Input::Stop(Stop::Signal(signal))).ok()
                }
            })
        });
        Ok(Self { sender, receiver, finished })
    }

    /// Stops queueing the termination signals, so that they end the process at once.
    pub fn close(&self) {
        self.finished.store(true, Ordering::SeqCst);
    }
}
