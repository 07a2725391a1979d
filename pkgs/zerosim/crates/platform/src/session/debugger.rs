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

/// The gdb packet that removes all breakpoints, and lets the target run.
const DETACH: &[u8] = b"$D;1#b0";
const DETACHED: &[u8] = b"$OK";

/// A handle on the socket of QEMU's gdb stub. The socket is unlinked, so that nobody else can reach
/// the stub.
pub struct Debugger(File);

impl Debugger {
    /// Creates the socket, and also returns its listening end for QEMU.
    pub fn new() -> io::Result<(Self, UnixListener)> {
        // An embedded platform has no /tmp that can be written.
        let path = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
        let folder = files::open_folder(path.path())?;
        files::make_private(&folder)?;
        let stub = files::listen_in(&folder, "gdb")?;
        Ok((Self(files::find_socket(&folder, "gdb")?), stub))
    }

    /// Starts a thread that relays between debuggers and the stub. Send it the bytes of each
    /// [`zerosim_model::protocol::Control::Gdb`] through the channel that this returns.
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

/// Relays one debugger's traffic until it leaves. QEMU stops the target as soon as we connect.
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

/// Detaches from the target, since a debugger that was killed would leave it stopped for ever. If
/// the target is paused, this waits until it is resumed.
fn detach(socket: &File) -> io::Result<()> {
    let mut stub: UnixStream = files::connect(socket)?;
    // If the target is running, QEMU takes the first byte only as a request to stop it.
    stub.write_all(b"+")?;
    stub.write_all(DETACH)?;
    let (mut answer, mut byte) = (Vec::new(), [0]);
    while !answer.ends_with(DETACHED) {
        stub.read_exact(&mut byte)?;
        answer.extend(byte);
    }
    Ok(())
}
