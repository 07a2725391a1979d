//! A session's link to its run, which carries two kinds of traffic that must not hold each other up.
//!
//! Events, such as the command's output, may wait for as long as the user does not read them. The
//! run therefore says how many it has dealt with, and they wait here instead of in the link. The
//! target's requests for files, for its disk and for a checkpoint's memory always go at once.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};

use zerosim_model::protocol::{Asker, Event, MAX_BACKLOG};
use zerosim_shared::channel::{PREFIX, Sender};
use zerosim_shared::sync::lock;

use crate::clock::TargetClock;

type Answer = Result<Vec<u8>, i32>;

pub struct Link {
    wire: Sender<Event>,
    /// The bytes of events that the run has yet to deal with, or `None` once it no longer says.
    backlog: Mutex<Option<usize>>,
    has_room: Condvar,
    /// Where the answers for each [`Asker`] go.
    lines: Mutex<[Option<mpsc::Sender<Answer>>; 3]>,
}

impl Link {
    pub fn new(output: impl Write + Send + 'static) -> Arc<Self> {
        let (wire, backlog) = (Sender::new(output), Mutex::new(Some(0)));
        Arc::new(Self { wire, backlog, has_room: Condvar::new(), lines: Mutex::default() })
    }

    /// Returns a sender that waits while the run is too far behind.
    pub fn events(self: &Arc<Self>) -> Sender<Event> {
        Sender::new(Paced(self.clone()))
    }

    pub fn line(&self, asker: Asker, clock: Option<Arc<TargetClock>>) -> Line {
        let (sender, answers) = mpsc::channel();
        lock(&self.lines)[asker as usize] = Some(sender);
        Line { wire: self.wire.clone(), answers, clock }
    }

    pub fn answer(&self, asker: Asker, answer: Answer) {
        lock(&self.lines)[asker as usize].as_ref().map(|line| line.send(answer));
    }

    pub fn taken(&self, bytes: usize) {
        lock(&self.backlog).iter_mut().for_each(|backlog| *backlog = backlog.saturating_sub(bytes));
        self.has_room.notify_all();
    }

    /// Ends every wait for the run, since nothing more will be heard from it.
    pub fn close(&self) {
        (*lock(&self.backlog), *lock(&self.lines)) = Default::default();
        self.has_room.notify_all();
    }
}

/// Each write to this is one whole frame.
struct Paced(Arc<Link>);

impl Write for Paced {
    fn write(&mut self, frame: &[u8]) -> io::Result<usize> {
        let is_full = |backlog: &mut Option<usize>| *backlog > Some(MAX_BACKLOG);
        let waited = self.0.has_room.wait_while(lock(&self.0.backlog), is_full);
        let mut backlog = waited.unwrap_or_else(PoisonError::into_inner);
        backlog.iter_mut().for_each(|backlog| *backlog += frame.len() - PREFIX);
        drop(backlog);
        self.0.wire.send_frame(frame).map(|()| frame.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One asker's way to the user's machine.
pub struct Line {
    wire: Sender<Event>,
    answers: mpsc::Receiver<Answer>,
    clock: Option<Arc<TargetClock>>,
}

impl Line {
    pub fn ask(&self, request: Event) -> io::Result<Vec<u8>> {
        self.wire.send(&request)?;
        let answer = self.answers.recv().or(Err(ErrorKind::BrokenPipe))?;
        answer.map_err(io::Error::from_raw_os_error)
    }

    /// Calls `serve`, which asks and then answers the target. The target is not billed for the wait.
    pub fn hold(&self, serve: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        match &self.clock {
            Some(clock) => clock.hold(serve),
            None => serve(),
        }
    }
}
