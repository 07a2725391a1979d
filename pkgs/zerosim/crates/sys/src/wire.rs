//! Sends and receives JSON in the frames of a channel.
//!
//! The two peers may come from different releases, since a target outlives an upgrade. So give each
//! new field of a message a default, and do not change the existing fields.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zerosim_shared::channel::{self, Sender};

pub fn send(stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    Sender::new(stream.try_clone()?).send(&serde_json::to_string(message)?)
}

pub fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> io::Result<T> {
    let text: String = channel::receive(&mut stream)?;
    serde_json::from_str(&text).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

pub fn ask<T: DeserializeOwned>(stream: &UnixStream, question: &impl Serialize) -> io::Result<T> {
    // The peer may have sent a refusal and hung up without reading, so look for an answer anyway.
    match send(stream, question) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => receive(stream),
    }
}
