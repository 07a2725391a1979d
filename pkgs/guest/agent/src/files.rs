//! Mounts the user's files with FUSE, and carries the kernel's requests to the server on the
//! user's machine.
//!
//! The threads that do so belong to init, which the OOM killer spares and no signal can stop.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use zerosim_shared::channel::{self, PREFIX};
use zerosim_shared::files::{Change, Header, MACHINE, MAX_MESSAGE, PORT, unpack};
use zerosim_shared::sync::lock;

use crate::boot::mount;

/// The codes of FUSE's notifications.
const INVALIDATE_INODE: u32 = 2;
const INVALIDATE_ENTRY: u32 = 3;
const PR_SET_IO_FLUSHER: i32 = 57;
/// The size of a reply with as much as Linux reads ahead.
const USUAL_REPLY: usize = 132 << 10;

/// The port to the server. One request is on its way at a time, whichever tree it is for.
#[derive(Clone)]
pub struct Files(Arc<Mutex<File>>);

/// The kernel's end of a tree that is mounted.
pub struct Mounted(Arc<File>);

impl Files {
    pub fn connect() -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(channel::open_port(PORT)?))))
    }

    /// Waits until no request is on its way, and keeps it so.
    pub fn hold(&self) -> MutexGuard<'_, File> {
        lock(&self.0)
    }

    pub fn mount(&self, tree: u8, path: &Path) -> Result<Mounted> {
        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device = Arc::new(device.context("the kernel needs CONFIG_FUSE_FS")?);
        let options = CString::new(format!(
            "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
            device.as_raw_fd()
        ))?;
        let flags = if tree == MACHINE { MountFlags::RDONLY } else { MountFlags::empty() };
        mount("0sim", path, "fuse", flags, &options)?;
        let (port, kernel) = (self.0.clone(), device.clone());
        thread::spawn(move || relay(tree, &kernel, &port));
        Ok(Mounted(device))
    }
}

fn relay(tree: u8, mut kernel: &File, port: &Mutex<File>) -> io::Result<()> {
    // This thread writes dirty pages out, so reclaim must not have it wait for any.
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) };
    const START: usize = PREFIX + Header::SIZE;
    let (mut frame, mut unpacked) = (vec![0; START + MAX_MESSAGE], vec![0; MAX_MESSAGE]);
    // A target that is out of memory still has to page its programs in.
    for buffer in [&mut frame, &mut unpacked] {
        std::hint::black_box(&mut buffer[..USUAL_REPLY]).fill(0);
    }
    loop {
        let length = match rustix::io::read(kernel, &mut frame[START..]) {
            Err(Errno::INTR | Errno::NOENT | Errno::AGAIN) => continue,
            length => length?,
        };
        let time_of_day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        frame[PREFIX..START].copy_from_slice(&Header { tree, time_of_day }.to_bytes());
        let request = &mut frame[..START + length];
        channel::seal(request)?;

        let mut port = lock(port);
        write_patiently(&mut port, request)?;
        let mut length = [0; PREFIX];
        port.read_exact(&mut length)?;
        let reply = &mut frame[..u32::from_le_bytes(length) as usize];
        port.read_exact(reply)?;
        drop(port);
        let reply = unpack(reply, &mut unpacked).ok_or(io::ErrorKind::InvalidData)?;
        if !reply.is_empty() {
            // This fails if the process that asked has been killed in the meantime.
            let _ = kernel.write(reply);
        }
    }
}

/// Writes all of `bytes`. The port's driver needs memory for each write, which may take a while.
fn write_patiently(port: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&*port, bytes) {
            Err(Errno::NOMEM | Errno::INTR) => thread::yield_now(),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

impl Mounted {
    /// Has the kernel drop what it has cached of something that has changed.
    pub fn invalidate(&self, change: &Change) {
        let (code, body) = match change {
            // The offset and length that follow are zero, which stands for all of it.
            Change::Listing { folder } => {
                (INVALIDATE_INODE, [&folder.to_le_bytes()[..], &[0; 16]].concat())
            }
            Change::Entry { folder, name, .. } => {
                let length = (name.len() as u64).to_le_bytes();
                let parts = [&folder.to_le_bytes()[..], &length, name.as_bytes(), &[0]];
                (INVALIDATE_ENTRY, parts.concat())
            }
        };
        let length = (16 + body.len() as u32).to_le_bytes();
        // This fails if the kernel has dropped it already.
        let _ = (&*self.0).write(&[&length[..], &code.to_le_bytes(), &[0; 8], &body].concat());
    }
}
