//! Tells the platform when the command runs and when it is measuring, which decides what becomes
//! of idle time.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use zerosim_shared::agent::{FromAgent, PHASE_SOCKET, Stage};
use zerosim_shared::channel::Sender;
use zerosim_shared::sync::lock;

#[derive(Clone)]
pub struct Phases {
    state: Arc<Mutex<State>>,
    platform: Sender<FromAgent>,
}

#[derive(Default)]
struct State {
    is_running: bool,
    /// How many programs are measuring.
    measuring: usize,
}

impl Phases {
    pub fn listen(platform: Sender<FromAgent>) -> Result<Self> {
        // If the user's machine is itself a target, its socket shows through the overlay.
        let _ = fs::remove_file(PHASE_SOCKET);
        let listener = UnixListener::bind(PHASE_SOCKET).context(PHASE_SOCKET)?;
        fs::set_permissions(PHASE_SOCKET, Permissions::from_mode(0o666))?;
        let phases = Self { state: Arc::default(), platform };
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

    pub fn begin(&self) -> io::Result<()> {
        self.update(|state| state.is_running = true)
    }

    pub fn finish(&self) -> io::Result<()> {
        self.update(|state| state.is_running = false)
    }

    fn attend(&self, mut program: UnixStream) -> io::Result<()> {
        self.update(|state| state.measuring += 1)?;
        // The program waits for this byte, so that our work is no part of what it measures.
        let _ = program.write_all(b"\n").and_then(|()| io::copy(&mut program, &mut io::sink()));
        self.update(|state| state.measuring -= 1)
    }

    fn update(&self, change: impl Fn(&mut State)) -> io::Result<()> {
        let mut state = lock(&self.state);
        change(&mut state);
        self.platform.send(&FromAgent::Stage(match *state {
            State { is_running: false, .. } => Stage::Over,
            State { measuring: 0, .. } => Stage::Running,
            _ => Stage::Measuring,
        }))
    }
}
