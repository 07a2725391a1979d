//! As much of redis's protocol as the workloads need.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};

pub struct Client(BufReader<UnixStream>);

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Sends a command of plain words, and returns the reply as [`Self::send`] does.
    pub fn ask(&mut self, command: &str) -> Result<String> {
        self.send(format!("{command}\r\n").as_bytes())
    }

    /// Sends a request, and returns the first line of the reply, without the character that gives
    /// its type.
    pub fn send(&mut self, request: &[u8]) -> Result<String> {
        self.0.get_mut().write_all(request)?;
        loop {
            let line = (&mut self.0).lines().next().context("redis closed the connection")??;
            match line.split_at_checked(1) {
                Some(("-", error)) => bail!("redis refused: {error}"),
                Some((_, reply)) => return Ok(reply.into()),
                // Skip the empty lines that redis sends to keep a waiting replica alive.
                None => {}
            }
        }
    }

    /// Asks for a snapshot as a replica would, and drops it. Returns its size.
    pub fn drain_snapshot(mut self) -> Result<usize> {
        self.ask("REPLCONF capa eof rdb-only 1")?;
        let reply = self.ask("SYNC")?;
        let mark = reply.strip_prefix("EOF:").context("redis wrote its snapshot to a file")?;
        drain(self.0, mark.as_bytes())
    }
}

/// Reads a stream that ends with `mark`, and returns how many bytes came before the mark.
fn drain(mut stream: impl Read, mark: &[u8]) -> Result<usize> {
    // The buffer starts with the last bytes of the earlier reads, as the mark may span two reads.
    let mut buffer = vec![0; 64 << 10];
    let mut bytes = 0;
    while !buffer.starts_with(mark) {
        let length = stream.read(&mut buffer[mark.len()..])?;
        ensure!(length > 0, "redis broke off a snapshot, as it does if its child is killed");
        buffer.copy_within(length..length + mark.len(), 0);
        bytes += length;
    }
    Ok(bytes - mark.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_ends_at_its_mark_however_it_is_cut_up() {
        let stream = b"some data<mark>";
        for cut in 1..stream.len() {
            assert_eq!(drain(stream[..cut].chain(&stream[cut..]), b"<mark>").unwrap(), 9);
            assert!(drain(&stream[..cut], b"<mark>").is_err());
        }
    }
}
