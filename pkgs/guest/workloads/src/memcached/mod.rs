//! Workloads on a real memcached, with large zero values over TCP, as the original 0sim had.

mod churn;
mod client;
mod fill;
mod map_limit;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::churn::run as churn;
use self::client::Client;
pub use self::fill::run as fill;
use crate::server::Server;

const ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 11211);
/// What an item takes of the server's memory.
const CHUNK: usize = 512 << 10;

/// Starts a server with room for `bytes`, and does `work` on it.
fn serve(
    bytes: usize,
    set_up: Option<fn(&mut Command)>,
    work: impl FnOnce(&Server, &mut Client) -> Result<()>,
) -> Result<()> {
    let (host, port) = ADDRESS;
    // Check that the port is free, or we might fill somebody else's server.
    TcpListener::bind(ADDRESS).with_context(|| format!("memcached cannot have port {port}"))?;
    let mut server = Server::start("memcached", |command| {
        // -M makes it refuse an insert rather than evict. Its own limit, -m, is set well above what
        // we store.
        command.args(["-u", "root", "-M", "-f", "1.11", "-l", &host.to_string()]).args([
            "-p",
            &port.to_string(),
            "-m",
            &((bytes >> 20) + 256).to_string(),
        ]);
        if let Some(set_up) = set_up {
            set_up(command);
        }
    })?;
    let mut client = Client::new(server.connect(|| TcpStream::connect(ADDRESS))?)?;
    work(&server, &mut client).map_err(|error| server.explain(error))
}
