//! Takes all that a session sends off the link at once, and sorts it.
//!
//! Requests for files, the disk and memory go straight to their servers. The other events queue here,
//! and the session is told as they are dealt with. So the target can still use its files while
//! nobody reads its output.

use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use zerosim_model::protocol::{Control, Event, MAX_BACKLOG};
use zerosim_shared::channel::{self, Sender};

use super::storage::Storage;

const MAX_QUEUED: usize = 8 * MAX_BACKLOG;

/// Returns the events that are not requests. They end when the link does.
pub fn start(
    stream: UnixStream,
    session: Sender<Control>,
    storage: &Arc<Storage>,
    memory: Option<mpsc::SyncSender<u32>>,
) -> impl Iterator<Item = Event> + use<> {
    let (files, disk) = (storage.serve_files(session.clone()), storage.serve_disk(session.clone()));
    let (sender, events) = mpsc::channel();
    let queued = Arc::new(AtomicUsize::new(0));
    let unread = queued.clone();
    thread::spawn(move || -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let frame = channel::receive_frame(&mut stream).ok()?;
            match channel::decode(&frame).ok()? {
                Event::Files(request) => files.send(request).ok()?,
                Event::Disk(request) => disk.send(request).ok()?,
                Event::Memory(chunk) => memory.as_ref()?.send(chunk).ok()?,
                // Only a platform that has gone wrong sends this far ahead.
                _ if queued.fetch_add(frame.len(), Ordering::Relaxed) > MAX_QUEUED => return None,
                event => sender.send((event, frame.len())).ok()?,
            }
        }
    });
    let mut taken = 0;
    events.into_iter().map(move |(event, bytes)| {
        unread.fetch_sub(bytes, Ordering::Relaxed);
        taken += bytes;
        if taken > MAX_BACKLOG / 4 {
            // A session that has gone is noticed by the thread above.
            let _ = session.send(&Control::Taken(std::mem::take(&mut taken)));
        }
        event
    })
}
