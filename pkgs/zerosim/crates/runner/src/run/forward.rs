//! `--forward`: carries connections from this machine's loopback interface to the target's.
//!
//! Each connection is a job of the agent's, so the target needs no network for it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use zerosim_model::spec::Forward;
use zerosim_shared::agent::{FromJob, ToAgent, ToJob};
use zerosim_shared::channel::CHUNK;

use super::control_server::ControlServer;

/// The most connections at a time to one port. Any more are closed at once.
const MAX_CONNECTIONS: usize = 1024;

pub struct Forwarder {
    listener: TcpListener,
    port: u16,
}

impl Forwarder {
    pub fn bind(forward: Forward) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, forward.host_port))?;
        Ok(Self { listener, port: forward.port })
    }

    pub fn start(self, server: Arc<ControlServer>) {
        thread::spawn(move || {
            // Each connection's thread holds a clone of this, which counts them.
            let open = Arc::new(());
            for client in self.listener.incoming().flatten() {
                let (server, counted) = (server.clone(), open.clone());
                if Arc::strong_count(&open) <= MAX_CONNECTIONS + 1 {
                    let carry = move || (carry(&client, self.port, &server), counted);
                    let _ = thread::Builder::new().spawn(carry);
                }
            }
        });
    }
}

/// Carries one connection. It waits for the target to boot, and is closed if nothing listens there.
fn carry(mut client: &TcpStream, port: u16, server: &ControlServer) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (job, messages) = server.open_job().map_err(io::Error::other)?;
    job.start(|id| ToAgent::Connect(id, port))?;
    let ((requests, wanted), mut source) = (mpsc::sync_channel(1), client);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = vec![0; CHUNK];
            wanted.into_iter().try_for_each(|()| {
                let length = source.read(&mut buffer).unwrap_or(0);
                job.send(ToJob::Stdin(buffer[..length].into()))
            })
        });
        let mut until_end =
            messages.iter().take_while(|message| !matches!(message, FromJob::Exited(_)));
        let carried = until_end.try_for_each(|message| match message {
            FromJob::Stdout(bytes) => {
                client.write_all(&bytes).and_then(|()| job.send(ToJob::Taken))
            }
            _ => requests.try_send(()).map_err(io::Error::other),
        });
        drop(requests);
        client.shutdown(Shutdown::Both).and(carried)
    })
}
