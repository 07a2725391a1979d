//! The scratch disk. QEMU sends each request to us over NBD, and we pass it on to the run, which
//! keeps the disk's file on the user's machine.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use zerosim_model::protocol::Event;
use zerosim_model::slow::disk::SlowDisk;

use super::link::Line;
use super::nbd;
use crate::clock::TargetClock;
use crate::slow::disk::Schedule;
use crate::slow::sleep_until;

/// Serves a disk of `size` bytes on QEMU's socket. If that fails, the socket closes and the target
/// gets I/O errors.
pub fn serve(
    mut requests: UnixStream,
    size: u64,
    slow: Option<(SlowDisk, Arc<TargetClock>)>,
    line: Line,
) -> io::Result<()> {
    nbd::greet(&mut requests, size)?;
    let mut replies = requests.try_clone()?;
    let Some((speed, clock)) = slow else {
        thread::spawn(move || -> io::Result<()> {
            while let Some(request) = nbd::Request::read(&mut requests)? {
                line.hold(|| {
                    request.carry_out(|part| line.ask(Event::Disk(part))).send(&mut replies)
                })?;
            }
            Ok(())
        });
        return Ok(());
    };

    // QEMU has at most 16 requests under way.
    let (answers, queue) = mpsc::sync_channel::<(u64, nbd::Reply)>(64);
    let sleeper = clock.clone();
    thread::spawn(move || -> io::Result<()> {
        let mut schedule = Schedule::new(speed);
        while let Some(request) = nbd::Request::read(&mut requests)? {
            let due_ns = schedule.book(&clock, request.bytes_moved())?;
            line.hold(|| {
                let reply = request.carry_out(|part| line.ask(Event::Disk(part)));
                answers.send((due_ns, reply)).map_err(io::Error::other)
            })?;
        }
        Ok(())
    });
    thread::spawn(move || {
        let answered = queue.iter().try_for_each(|(due_ns, reply)| {
            sleep_until(&sleeper, due_ns).and_then(|()| reply.send(&mut replies))
        });
        replies.shutdown(Shutdown::Both).and(answered)
    });
    Ok(())
}
