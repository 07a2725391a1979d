//! As much of memcached's text protocol as the workloads need.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};

/// The size of each value. With its key and header, it just fits memcached's largest chunk.
const VALUE: usize = 523_800;

pub struct Client {
    server: BufReader<TcpStream>,
    /// The whole request for an insert, which is reused. Keys have one length, so only the header
    /// changes.
    request: Vec<u8>,
}

fn header(key: usize) -> String {
    format!("set {key:012} 0 0 {VALUE}\r\n")
}

impl Client {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        let request = [header(0).as_bytes(), &vec![0; VALUE], b"\r\n"].concat();
        Ok(Self { server: BufReader::new(stream), request })
    }

    /// Inserts an item. Returns false if the server is out of memory.
    pub fn insert(&mut self, key: usize) -> Result<bool> {
        let header = header(key);
        self.request[..header.len()].copy_from_slice(header.as_bytes());
        self.server.get_mut().write_all(&self.request)?;
        match self.read_line()?.as_str() {
            "STORED" => Ok(true),
            reply if reply.starts_with("SERVER_ERROR out of memory") => Ok(false),
            reply => bail!("memcached refused insert {key}: {reply}"),
        }
    }

    pub fn delete(&mut self, key: usize) -> Result<()> {
        self.server.get_mut().write_all(format!("delete {key:012}\r\n").as_bytes())?;
        let reply = self.read_line()?;
        ensure!(reply == "DELETED", "memcached refused to delete item {key}: {reply}");
        Ok(())
    }

    /// How many items the server itself says it holds.
    pub fn count_items(&mut self) -> Result<u64> {
        self.server.get_mut().write_all(b"stats\r\n")?;
        let mut count = None;
        loop {
            let line = self.read_line()?;
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["STAT", "curr_items", items] => count = items.parse().ok(),
                ["STAT", ..] => {}
                ["END"] => return count.context("memcached's statistics lack curr_items"),
                _ => bail!("memcached gave no statistics: {line}"),
            }
        }
    }

    fn read_line(&mut self) -> Result<String> {
        Ok((&mut self.server).lines().next().context("memcached closed the connection")??)
    }
}
