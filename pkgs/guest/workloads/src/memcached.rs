//! Fills a real memcached with large zero values over TCP, as the original 0sim did.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use zerosim_shared::agent::GUEST_DIR;
use zerosim_shared::tsc;

use crate::report::{Steps, metric};

const PORT: u16 = 11211;
/// With its key and header, a value just fits memcached's largest chunk.
const VALUE: usize = 523_800;
const CHUNK: usize = 512 << 10;
const INSERTS_PER_STEP: usize = 100;

/// The server died of SIGKILL, which the agent has to hear of to tell that memory ran out.
#[derive(Debug)]
pub struct Killed;

impl std::fmt::Display for Killed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("memcached was killed")
    }
}

pub fn run(bytes: usize) -> Result<()> {
    // -M: refuse an insert rather than evict. Its own limit is kept out of the way.
    let mut server = Command::new(format!("{GUEST_DIR}/bin/memcached"))
        .args(["-u", "root", "-M", "-f", "1.11", "-l", "127.0.0.1", "-p", &PORT.to_string()])
        .args(["-m", &((bytes >> 20) + 256).to_string()])
        .spawn()
        .context("cannot start memcached")?;
    let result = connect(&mut server).and_then(|stream| fill(stream, bytes / CHUNK));
    if result.is_err() {
        // A connection closes a moment before its process has finished dying.
        std::thread::sleep(Duration::from_millis(100));
        if server.try_wait()?.is_some_and(|status| status.signal() == Some(9)) {
            return result.context(Killed);
        }
    }
    server.kill()?;
    server.wait()?;
    result
}

fn connect(server: &mut Child) -> Result<TcpStream> {
    loop {
        if let Ok(stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)) {
            stream.set_nodelay(true)?;
            return Ok(stream);
        }
        if let Some(status) = server.try_wait()? {
            bail!("memcached ended before it listened: {status}");
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn fill(stream: TcpStream, inserts: usize) -> Result<()> {
    let mut steps = Steps::create("memcached")?;
    let mut server = BufReader::new(stream);
    let header = |key: usize| format!("set {key:012} 0 0 {VALUE}\r\n");
    let mut request = [header(0).as_bytes(), &vec![0; VALUE], b"\r\n"].concat();

    for first in (0..inserts).step_by(INSERTS_PER_STEP) {
        let keys = first..inserts.min(first + INSERTS_PER_STEP);
        let start = tsc::now();
        for key in keys.clone() {
            let header = header(key);
            request[..header.len()].copy_from_slice(header.as_bytes());
            server.get_mut().write_all(&request)?;
            let reply = read_line(&mut server)?;
            ensure!(reply == "STORED", "memcached refused insert {key} of {inserts}: {reply}");
        }
        steps.record(keys.len() * CHUNK, tsc::now().saturating_sub(start))?;
    }
    steps.finish()?;
    metric("inserts", inserts);
    metric("items", count_items(&mut server)?);
    Ok(())
}

/// How many items the server itself says it holds.
fn count_items(server: &mut BufReader<TcpStream>) -> Result<u64> {
    server.get_mut().write_all(b"stats\r\n")?;
    loop {
        let line = read_line(server)?;
        ensure!(line != "END", "memcached's statistics lack curr_items");
        if let Some(count) = line.strip_prefix("STAT curr_items ") {
            return Ok(count.parse()?);
        }
    }
}

fn read_line(server: &mut impl BufRead) -> Result<String> {
    server.lines().next().context("memcached closed the connection")?.map_err(Into::into)
}
