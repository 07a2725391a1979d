//! Serves an embedded platform's virtio-serial ports. Each gets a session in a process of its own,
//! whenever it is plugged in.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use zerosim_model::protocol::Event;
use zerosim_shared::channel::Sender;

/// A file that only an embedded platform has.
const MARK: &str = "/etc/systemd/system/zerosim-serve.service";
const DEVICES: &str = "/dev";
const PREFIX: &str = "vport";
const RETRY: Duration = Duration::from_millis(10);

pub fn serve() -> Result<()> {
    ensure!(Path::new(MARK).exists(), "this is not an embedded platform");
    let changes = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&changes, DEVICES, WatchFlags::CREATE | WatchFlags::DELETE)?;
    let mut served = HashSet::new();
    let mut note = |name: String, is_gone| {
        if is_gone {
            served.remove(&name);
        } else if name.starts_with(PREFIX) && served.insert(name.clone()) {
            thread::spawn(move || attend(&Path::new(DEVICES).join(name)));
        }
    };
    for entry in fs::read_dir(DEVICES)? {
        note(entry?.file_name().to_string_lossy().into(), false);
    }
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut changes = inotify::Reader::new(changes, &mut buffer);
    loop {
        let change = changes.next()?;
        let name = change.file_name().unwrap_or_default().to_string_lossy();
        note(name.into(), change.events().contains(ReadFlags::DELETE));
    }
}

fn attend(path: &Path) -> io::Result<()> {
    let mut port = open(path)?;
    let mut session = Command::new(zerosim_sys::install::program()?);
    if let Err(error) = session.args(["internal", "session"]).stdin(port.try_clone()?).status() {
        tracing::error!("0sim: cannot start a session: {error}");
    }
    Sender::new(port.try_clone()?).send(&Event::Gone)?;
    // The port sends in the background. The other side closes it, once it has read everything.
    io::copy(&mut port, &mut io::sink()).map(drop)
}

/// Opens a port, and retries while it is not ready. Linux makes the device file a moment before the
/// port can be opened.
fn open(path: &Path) -> io::Result<File> {
    loop {
        match File::options().read(true).write(true).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => thread::sleep(RETRY),
            opened => return opened,
        }
    }
}

pub fn session() -> Result<()> {
    let port = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    Ok(super::serve(BufReader::new(Lifeline(port.try_clone()?)), port)?)
}

/// Reads a port, and exits the process when the other side has gone, which ends QEMU too. A write
/// to the port would otherwise wait for ever.
struct Lifeline(File);

impl Read for Lifeline {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Err(error),
            Ok(length @ 1..) => Ok(length),
            _ => std::process::exit(0),
        }
    }
}
