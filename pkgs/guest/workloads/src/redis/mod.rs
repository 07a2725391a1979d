//! Fills a real redis with large zero values over a Unix socket, while it takes snapshots.

mod client;
mod snapshots;

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use zerosim_shared::tsc;
use zerosim_shared::workload::Snapshot;

use self::client::Client;
use self::snapshots::Snapshots;
use crate::report::{Steps, metric};
use crate::server::Server;

const VALUE: usize = 512 << 10;
const INSERTS_PER_STEP: usize = 100;
const SOCKET: &str = "socket";

const SETTINGS: [[&str; 2]; 8] = [
    ["--port", "0"],
    ["--unixsocket", SOCKET],
    ["--loglevel", "warning"],
    ["--save", ""],
    ["--repl-diskless-sync", "yes"],
    ["--repl-diskless-sync-delay", "0"],
    // A snapshot of terabytes must not time out, nor the backlog come and go between two.
    ["--repl-timeout", "2000000000"],
    ["--repl-backlog-ttl", "0"],
];

pub fn run(bytes: usize, snapshot: Snapshot) -> Result<()> {
    Redis::start()?.fill(bytes, snapshot)
}

pub struct Redis {
    server: Server,
    client: Client,
    folder: Folder,
}

/// A temporary folder for redis's socket and log. In the user's own folder, redis would load any
/// `dump.rdb`.
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Redis {
    pub fn start() -> Result<Self> {
        // Not in $TMPDIR, which may be too long for a socket's address.
        let path = format!("/tmp/0sim-redis-{:016x}", fastrand::u64(..));
        fs::create_dir(&path).with_context(|| format!("cannot create {path}"))?;
        let folder = Folder(path.into());
        let log_path = folder.0.join("log");
        let log = File::create(&log_path)?;
        let mut server = Server::start("redis-server", |command| {
            // redis refuses to start in a locale that it cannot find.
            command.args(SETTINGS.as_flattened()).env("LC_ALL", "C");
            command.current_dir(&folder.0).stdout(log);
        })?;
        let stream = server.connect(|| UnixStream::connect(folder.0.join(SOCKET)));
        let stream = stream.inspect_err(|_| {
            eprint!("{}", fs::read_to_string(&log_path).unwrap_or_default());
        })?;
        Ok(Self { server, client: Client::new(stream), folder })
    }

    pub fn fill(&mut self, bytes: usize, snapshot: Snapshot) -> Result<()> {
        self.try_fill(bytes, snapshot).map_err(|error| self.server.explain(error))
    }

    fn try_fill(&mut self, bytes: usize, snapshot: Snapshot) -> Result<()> {
        let mut steps = Steps::create("redis")?;
        let socket = self.folder.0.join(SOCKET);
        let pause = snapshots::pause(snapshot, bytes);
        let snapshots = pause.map(|pause| Snapshots::prepare(socket, pause)).transpose()?;

        let (filling, filled) = mpsc::channel();
        let taker = snapshots.map(|snapshots| thread::spawn(move || snapshots.take_until(&filled)));
        insert(&mut self.client, bytes / VALUE, &mut steps)?;
        drop(filling);
        let taken = taker.map_or(Ok(0), |thread| thread.join().expect("a panic aborts"));

        steps.finish()?;
        metric("inserts", bytes / VALUE)?;
        metric("items", self.client.ask("DBSIZE")?)?;
        metric("snapshots", taken?)
    }
}

fn insert(client: &mut Client, inserts: usize, steps: &mut Steps) -> Result<()> {
    let header = |key: usize| format!("*3\r\n$3\r\nSET\r\n$12\r\n{key:012}\r\n${VALUE}\r\n");
    let mut request = [header(0).as_bytes(), &vec![0; VALUE], b"\r\n"].concat();

    for first in (0..inserts).step_by(INSERTS_PER_STEP) {
        let keys = first..inserts.min(first + INSERTS_PER_STEP);
        let start = tsc::now();
        for key in keys.clone() {
            let header = header(key);
            request[..header.len()].copy_from_slice(header.as_bytes());
            client.send(&request).with_context(|| format!("at insert {key} of {inserts}"))?;
        }
        steps.record(keys.len() * VALUE, tsc::now().saturating_sub(start))?;
    }
    Ok(())
}
