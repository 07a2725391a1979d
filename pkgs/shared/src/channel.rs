//! Typed messages over a byte stream, such as a virtio-serial port.
//!
//! A frame is a little-endian `u32` length and that many bytes of postcard. The other end may be a
//! target that has gone wrong: nothing it sends makes the reader panic or allocate more than a frame.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sync::lock;

/// Above the most that Linux allows for a command's arguments and environment, 6 MiB.
const MAX_FRAME: usize = 8 << 20;

/// The size of the length that starts a frame.
pub const PREFIX: usize = 4;

/// How much of a byte stream goes into one message. With the rest of the message, it fills
/// eight writes to a virtio-serial port.
pub const CHUNK: usize = 255 << 10;

/// The writing end. Clones share the stream, and their messages never interleave.
pub struct Sender<T> {
    stream: Arc<Mutex<dyn Write + Send>>,
    message: PhantomData<fn(T)>,
}

/// A [`Sender`] that one thread has to itself.
pub struct Held<'a, T>(MutexGuard<'a, dyn Write + Send + 'static>, PhantomData<fn(T)>);

impl<T: Serialize> Held<'_, T> {
    pub fn send(&mut self, message: &T) -> io::Result<()> {
        self.0.write_all(&encode(message)?)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { stream: self.stream.clone(), message: PhantomData }
    }
}

impl<T: Serialize> Sender<T> {
    pub fn new(stream: impl Write + Send + 'static) -> Self {
        Self { stream: Arc::new(Mutex::new(stream)), message: PhantomData }
    }

    pub fn send(&self, message: &T) -> io::Result<()> {
        self.send_frame(&encode(message)?)
    }

    /// Waits until no message is being sent, and keeps all clones from sending one.
    pub fn hold(&self) -> Held<'_, T> {
        Held(lock(&self.stream), PhantomData)
    }

    /// Sends a frame that another `Sender` has made.
    pub fn send_frame(&self, frame: &[u8]) -> io::Result<()> {
        self.hold().0.write_all(frame)
    }

    /// Sends all that `source` yields, a chunk at a time.
    pub fn pump(&self, source: impl Read, wrap: impl Fn(Vec<u8>) -> T) -> io::Result<()> {
        self.pump_while(source, |chunk| Some(wrap(chunk)))
    }

    /// The same, until `wrap` declines a chunk.
    pub fn pump_while(
        &self,
        mut source: impl Read,
        wrap: impl Fn(Vec<u8>) -> Option<T>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => match wrap(buffer[..length].to_vec()) {
                    Some(message) => self.send(&message)?,
                    None => return Ok(()),
                },
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; PREFIX]).map_err(io::Error::other)?;
    seal(&mut frame).map(|()| frame)
}

/// Makes a frame of a body that has [`PREFIX`] spare bytes in front of it.
pub fn seal(frame: &mut [u8]) -> io::Result<()> {
    let (prefix, body) = frame.split_at_mut(PREFIX);
    check_length(body.len())?;
    prefix.copy_from_slice(&(body.len() as u32).to_le_bytes());
    Ok(())
}

fn check_length(length: usize) -> io::Result<()> {
    if length > MAX_FRAME {
        let reason = format!("a message of {length} bytes is over the limit of {MAX_FRAME}");
        return Err(io::Error::new(ErrorKind::InvalidData, reason));
    }
    Ok(())
}

/// Reads the body of one frame.
pub fn receive_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; PREFIX];
    stream.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    check_length(length)?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).map(|()| body)
}

/// Bytes that are not a message give `InvalidData`.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    decode(&receive_frame(stream)?)
}

/// Opens a virtio-serial port by name, without udev. The name arrives a moment after the driver.
pub fn open_port(name: &str) -> io::Result<File> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        for port in fs::read_dir("/sys/class/virtio-ports")?.flatten() {
            if fs::read_to_string(port.path().join("name")).is_ok_and(|n| n.trim_end() == name) {
                let device = Path::new("/dev").join(port.file_name());
                return File::options().read(true).write(true).open(device);
            }
        }
        if Instant::now() > deadline {
            return Err(ErrorKind::NotFound.into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::agent::{FromAgent, FromJob};

    #[test]
    fn a_huge_length_is_refused_before_reading_on() {
        let error = receive::<FromAgent>(&mut &[0xff; 4][..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn bytes_arrive_unchanged(bytes: Vec<u8>) {
            let message = FromAgent::Job(7, FromJob::Stdout(bytes));
            let frame = encode(&message)?;
            prop_assert_eq!(receive::<FromAgent>(&mut &frame[..])?, message);
        }

        #[test]
        fn garbage_takes_one_frame_and_no_more(body: Vec<u8>) {
            let stream = [&(body.len() as u32).to_le_bytes(), &body[..], b"next"].concat();
            let mut rest = &stream[..];
            if let Err(error) = receive::<FromAgent>(&mut rest) {
                prop_assert_eq!(error.kind(), ErrorKind::InvalidData);
            }
            prop_assert_eq!(rest, b"next");
        }
    }
}
