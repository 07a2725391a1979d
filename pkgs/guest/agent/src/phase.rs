//! Tells the platform when the command runs and when it is measuring, which decides what becomes
//! of idle time.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use zerosim_shared::agent::{FromAgent, PHASE_SOCKET, Stage};
use zerosim_shared::channel::Sender;

#[derive(Clone)]
pub struct Phases {
    /// How many programs are measuring, or None once the command is over.
    measuring: Arc<Mutex<Option<usize>>>,
    platform: Sender<FromAgent>,
}

impl Phases {
    pub fn start(platform: Sender<FromAgent>) -> Result<Self> {
        // If the user's machine is itself a target, its socket shows through the overlay.
        let _ = fs::remove_file(PHASE_SOCKET);
        let listener = UnixListener::bind(PHASE_SOCKET).context(PHASE_SOCKET)?;
        fs::set_permissions(PHASE_SOCKET, Permissions::from_mode(0o666))?;
        let phases = Self { measuring: Arc::default(), platform };
        phases.update(|_| Some(0))?;
        let server = phases.clone();
        thread::spawn(move || {
            for program in listener.incoming().flatten() {
                let server = server.clone();
                // A target that is short of memory may fail to start a thread. The program then
                // runs on, without counting as measuring.
                let _ = thread::Builder::new().spawn(move || server.attend(program));
            }
        });
        Ok(phases)
    }

    pub fn finish(&self) -> io::Result<()> {
        self.update(|_| None)
    }

    fn attend(&self, mut program: UnixStream) -> io::Result<()> {
        self.update(|count| Some(count? + 1))?;
        // The program waits for this byte, so that our work is no part of what it measures.
        let _ = program.write_all(b"\n").and_then(|()| io::copy(&mut program, &mut io::sink()));
        self.update(|count| Some(count? - 1))
    }

    fn update(&self, change: impl Fn(Option<usize>) -> Option<usize>) -> io::Result<()> {
        let mut measuring = self.measuring.lock().unwrap_or_else(PoisonError::into_inner);
        *measuring = change(*measuring);
        self.platform.send(&FromAgent::Stage(match *measuring {
            None => Stage::Over,
            Some(0) => Stage::Running,
            Some(_) => Stage::Measuring,
        }))
    }
}
