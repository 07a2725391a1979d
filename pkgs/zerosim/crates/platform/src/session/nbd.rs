//! A minimal NBD server for QEMU. The existing crates answer each request before they read the
//! next, which would leave the disk with no queue.

use std::io::{self, ErrorKind, Read, Write};

use zerosim_model::protocol::{DiskRequest, MAX_DISK_TRANSFER};

const OLD_STYLE: u64 = 0x0000_4202_8186_1253;
const HAS_FLAGS: u32 = 1 << 0;
const SEND_TRIM: u32 = 1 << 5;
const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
/// The most bytes that the protocol lets one request move.
const MAX_PAYLOAD: u32 = 32 << 20;

const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const TRIM: u16 = 4;

pub fn greet(client: &mut impl Write, size: u64) -> io::Result<()> {
    let (magic, flags) = (OLD_STYLE.to_be_bytes(), (HAS_FLAGS | SEND_TRIM).to_be_bytes());
    client.write_all(&[&b"NBDMAGIC"[..], &magic, &size.to_be_bytes(), &flags, &[0; 124]].concat())
}

pub struct Request {
    command: u16,
    cookie: [u8; 8],
    offset: u64,
    length: u32,
    data: Vec<u8>,
}

pub struct Reply {
    cookie: [u8; 8],
    /// What was read, or the protocol's number for the error.
    result: Result<Vec<u8>, u32>,
}

fn take<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

impl Request {
    /// Reads the next request, or returns `None` if the client asks to disconnect.
    pub fn read(client: &mut impl Read) -> io::Result<Option<Self>> {
        let header = &mut &take::<28>(client)?[..];
        let (magic, _flags) = (u32::from_be_bytes(take(header)?), take::<2>(header)?);
        let mut request = Self {
            command: u16::from_be_bytes(take(header)?),
            cookie: take(header)?,
            offset: u64::from_be_bytes(take(header)?),
            length: u32::from_be_bytes(take(header)?),
            data: Vec::new(),
        };
        if magic != REQUEST_MAGIC || request.bytes_moved() > MAX_PAYLOAD {
            return Err(ErrorKind::InvalidData.into());
        }
        if request.command == WRITE {
            request.data = vec![0; request.length as usize];
            client.read_exact(&mut request.data)?;
        }
        Ok((request.command != DISCONNECT).then_some(request))
    }

    pub fn bytes_moved(&self) -> u32 {
        if matches!(self.command, READ | WRITE) { self.length } else { 0 }
    }

    /// Has `disk` do the request, in pieces that are small enough for it.
    pub fn carry_out(self, mut disk: impl FnMut(DiskRequest) -> io::Result<Vec<u8>>) -> Reply {
        let mut starts = (0..self.length).step_by(MAX_DISK_TRANSFER as usize);
        let done = match self.command {
            READ | WRITE => starts.try_fold(Vec::new(), |mut read, start| {
                let offset = self.offset.saturating_add(start.into());
                let length = MAX_DISK_TRANSFER.min(self.length - start);
                read.append(&mut disk(match self.command {
                    READ => DiskRequest::Read { offset, length },
                    _ => {
                        let data = self.data[start as usize..][..length as usize].to_vec().into();
                        DiskRequest::Write { offset, data }
                    }
                })?);
                Ok(read)
            }),
            TRIM => disk(DiskRequest::Discard { offset: self.offset, length: self.length }),
            _ => Err(ErrorKind::Unsupported.into()),
        };
        let number = |error: io::Error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => libc::ENOSPC as u32,
            ErrorKind::Unsupported => libc::EINVAL as u32,
            _ => libc::EIO as u32,
        };
        Reply { cookie: self.cookie, result: done.map_err(number) }
    }
}

impl Reply {
    pub fn send(self, client: &mut impl Write) -> io::Result<()> {
        let error = self.result.as_ref().err().unwrap_or(&0).to_be_bytes();
        client.write_all(&[&REPLY_MAGIC.to_be_bytes()[..], &error, &self.cookie].concat())?;
        client.write_all(&self.result.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks a disk of 2 MiB, each of whose pieces reads as the number of the MiB that it starts in.
    fn ask(command: u16, offset: u64, length: u32, data: &[u8]) -> io::Result<Vec<u8>> {
        let start = [&REQUEST_MAGIC.to_be_bytes()[..], &[0, 0], &command.to_be_bytes()].concat();
        let rest = [b"a cookie", &offset.to_be_bytes()[..], &length.to_be_bytes(), data].concat();
        let (request, mut reply) = (Request::read(&mut &[start, rest].concat()[..])?, Vec::new());
        let disk = |piece| match piece {
            DiskRequest::Read { offset: offset @ ..0x20_0000, .. } => {
                Ok(vec![(offset >> 20) as u8])
            }
            DiskRequest::Write { offset: 1, data } if data[..] == *b"abc" => Ok(Vec::new()),
            _ => Err(ErrorKind::UnexpectedEof.into()),
        };
        request.unwrap().carry_out(disk).send(&mut reply).map(|()| reply.split_off(4))
    }

    #[test]
    fn a_large_request_goes_in_pieces_and_a_failure_has_no_data() {
        assert_eq!(ask(WRITE, 1, 3, b"abc").unwrap(), b"\0\0\0\0a cookie");
        assert_eq!(ask(READ, 0, 2 << 20, b"").unwrap(), b"\0\0\0\0a cookie\0\x01");
        assert_eq!(ask(READ, 0, 3 << 20, b"").unwrap(), b"\0\0\0\x05a cookie");
        assert!(ask(READ, 0, u32::MAX, b"").is_err());
    }
}
