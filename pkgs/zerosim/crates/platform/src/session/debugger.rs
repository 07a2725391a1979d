//! Connects a debugger, which is on the user's machine, to the gdb stub of the target's QEMU.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;
use std::thread;

use zerosim_model::protocol::Event;
use zerosim_shared::channel::Sender;
use zerosim_sys::files;

/// Removes all breakpoints, and lets the target run.
const DETACH: &[u8] = b"$D;1#b0";
const DETACHED: &[u8] = b"$OK";

/// A socket that has no name any more, so that nobody else can reach the stub.
pub struct Debugger(File);

impl Debugger {
    /// Also gives the end for QEMU.
    pub fn new() -> io::Result<(Self, UnixListener)> {
        // An embedded platform has no /tmp that can be written.
        let path = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
        let folder = files::open_folder(path.path())?;
        files::make_private(&folder)?;
        let stub = files::listen_in(&folder, "gdb")?;
        Ok((Self(files::find_socket(&folder, "gdb")?), stub))
    }

    /// Takes what [`zerosim_model::protocol::Control::Gdb`] carries.
    pub fn start(&self, events: &Sender<Event>) -> io::Result<mpsc::Sender<Vec<u8>>> {
        let (sender, chunks) = mpsc::channel::<Vec<u8>>();
        let (socket, events) = (self.0.try_clone()?, events.clone());
        thread::spawn(move || {
            while let Ok(first) = chunks.recv() {
                if !first.is_empty() {
                    // This fails only if QEMU is ending, which the session notices.
                    let _ = attend(&socket, first, &chunks, &events).and_then(|()| detach(&socket));
                }
            }
        });
        Ok(sender)
    }
}

/// QEMU stops the target as soon as it is connected to.
fn attend(
    socket: &File,
    first: Vec<u8>,
    rest: &mpsc::Receiver<Vec<u8>>,
    events: &Sender<Event>,
) -> io::Result<()> {
    let stub = &files::connect(socket)?;
    thread::scope(|scope| {
        scope.spawn(|| events.pump(stub, Event::Gdb));
        for chunk in [first].into_iter().chain(rest).take_while(|chunk| !chunk.is_empty()) {
            let _ = (&*stub).write_all(&chunk);
        }
        stub.shutdown(Shutdown::Both)
    })
}

/// A debugger that is killed would leave the target stopped for ever. This waits out a pause.
fn detach(socket: &File) -> io::Result<()> {
    let mut stub: UnixStream = files::connect(socket)?;
    // To a target that still runs, the first byte only means stop.
    stub.write_all(b"+")?;
    stub.write_all(DETACH)?;
    let (mut answer, mut byte) = (Vec::new(), [0]);
    while !answer.ends_with(DETACHED) {
        stub.read_exact(&mut byte)?;
        answer.extend(byte);
    }
    Ok(())
}
