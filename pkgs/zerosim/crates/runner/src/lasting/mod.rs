//! Embedded platforms that outlast a run. Each is a QEMU and a folder under `$XDG_STATE_HOME`.
//!
//! The QEMU holds a lock there, so the kernel says whether it runs. Whoever wants a session plugs
//! a new port into it. Runs stay on the user's machine, and so outlive a platform that dies.

mod store;

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use zerosim_model::protocol::{Control, Ending, Event, Facts};
use zerosim_model::result::PLATFORM_LOG;
use zerosim_model::settings::{Platform, Swap};
use zerosim_model::spec::{self, PlatformSpec};
use zerosim_platform::qemu_args::platform::{DISK_ID, PORTS};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::size::Size;
use zerosim_sys::install::{Install, InstallError};
use zerosim_sys::machine::Machine;
use zerosim_sys::qmp::Qmp;
use zerosim_sys::{files, qemu, tool};

pub use self::store::Boot;
use crate::embedded::Parts;
use crate::engine::{self, EngineError};

/// Far more than a busy machine needs to emulate a platform's boot.
pub const BOOT_LIMIT: Duration = Duration::from_secs(600);

const PARENT: &str = "platforms";
const LOCK: &str = "lock";
/// Each run with a network holds a shared lock on this file.
const NETWORK: &str = "network";
const QMP: &str = "qmp";
const PORT_PREFIX: &str = "session-";

#[derive(Debug, thiserror::Error)]
pub enum LastingError {
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("cannot use the platform {0}: {1:#}")]
    Unusable(String, anyhow::Error),
    #[error("there is no platform called {0}; see 0sim platform status")]
    Unknown(String),
    #[error("the platform {0} is not running")]
    Stopped(String),
    #[error("the platform {0} runs without {1}; leave that out, or stop the platform first")]
    Differs(String, String),
    #[error("another build of 0sim started the platform {0}; run `0sim platform stop {0}` first")]
    Outdated(String),
    #[error("the platform {0} still runs {1}; stop that, or add --force")]
    Busy(String, String),
}

#[derive(Clone)]
pub struct Lasting {
    pub name: String,
    path: PathBuf,
}

impl Lasting {
    /// Returns a handle on the platform with this name, which need not exist.
    pub fn named(name: &str) -> Result<Self, LastingError> {
        let parent = files::state_dir(PARENT);
        let parent = parent.map_err(|error| LastingError::Unusable(name.into(), error.into()))?;
        Ok(Self { name: name.into(), path: parent.join(name) })
    }

    pub fn existing(name: &str) -> Result<Self, LastingError> {
        let found = Some(Self::named(name)?).filter(|lasting| lasting.path.is_dir());
        found.ok_or_else(|| LastingError::Unknown(name.into()))
    }

    pub fn all() -> Vec<Self> {
        let folders = files::state_dir(PARENT).and_then(fs::read_dir).into_iter().flatten();
        let mut names: Vec<_> = folders
            .filter_map(|entry| spec::name(entry.ok()?.file_name().to_str()?).ok())
            .collect();
        names.sort();
        names.iter().flat_map(|name| Self::existing(name)).collect()
    }

    pub fn is_running(&self) -> bool {
        File::open(self.path.join(LOCK)).is_ok_and(|lock| files::is_locked(&lock))
    }

    /// Returns the platform's settings if it runs, or else those that it would be started with for
    /// a target of this size.
    pub fn platform(
        &self,
        spec: &PlatformSpec,
        machine: &Machine,
        install: &Install,
        target_memory: u64,
    ) -> Result<Platform, LastingError> {
        // Wait for any start that is under way.
        let _turn = self.take_turn();
        if self.is_running() {
            let platform = self.boot(install)?.platform;
            return self.check_agrees(spec, &platform).map(|()| platform);
        }
        Ok(engine::lasting(&self.name, &spec.or(&self.settings()?), machine, target_memory)?)
    }

    fn settings(&self) -> Result<PlatformSpec, LastingError> {
        store::read_settings(&self.path)
            .map_err(|error| LastingError::Unusable(self.name.clone(), error))
    }

    /// Reads how the platform was started. Fails if another build started it, since its sessions
    /// speak that build's protocol.
    pub fn boot(&self, install: &Install) -> Result<Boot, LastingError> {
        let build = store::build(install)?;
        let boot = Boot::read(&self.path).filter(|boot| boot.build == build);
        boot.ok_or_else(|| LastingError::Outdated(self.name.clone()))
    }

    fn check_agrees(&self, spec: &PlatformSpec, running: &Platform) -> Result<(), LastingError> {
        let has = PlatformSpec::describing(running).to_flags();
        match engine::rounded(spec).to_flags().into_iter().find(|flag| !has.contains(flag)) {
            Some(flag) => Err(LastingError::Differs(self.name.clone(), flag)),
            None => Ok(()),
        }
    }

    /// Locks the platform's folder. Whoever starts, stops or grows the platform holds this lock
    /// meanwhile.
    fn take_turn(&self) -> Result<File> {
        let folder = File::open(&self.path)?;
        flock(&folder, FlockOperation::LockExclusive)?;
        Ok(folder)
    }

    /// Starts the platform, unless it is running already. It is still booting when this returns.
    pub fn start(
        &self,
        spec: &PlatformSpec,
        platform: &Platform,
        swap: Swap,
        install: Install,
    ) -> Result<()> {
        let build = store::build(&install)?;
        files::create_private_dir(&self.path)
            .map_err(|e| LastingError::Unusable(self.name.clone(), e.into()))?;
        let folder = self.take_turn()?;
        if self.is_running() {
            // Another run may have started it since the preflight.
            let running = self.boot(&install)?.platform;
            let assumed =
                PlatformSpec { platform_disk: None, ..PlatformSpec::describing(platform) };
            return Ok(self.check_agrees(&assumed, &running)?);
        }
        let parts = Parts::gather(platform, swap, install)?;
        let lock = File::create(self.path.join(LOCK))?;
        flock(&lock, FlockOperation::LockExclusive)?;
        // Make a new log file, as the runs of the last boot may still be reading the old one.
        let _ = fs::remove_file(self.path.join(PLATFORM_LOG));
        let log =
            File::options().append(true).create_new(true).open(self.path.join(PLATFORM_LOG))?;
        store::write_settings(&self.path, &spec.or(&self.settings()?))?;

        let socket = files::listen_in(&folder, QMP)?.into();
        let mut command = parts.into_command(true, socket, &log, Some(lock))?;
        let mut qemu =
            tool::in_own_session(command.current_dir("/")).spawn().context("cannot start QEMU")?;
        let boot =
            Boot { pid: qemu.id(), started: SystemTime::now(), build, platform: platform.clone() };
        boot.write(&self.path).inspect_err(|_| drop(qemu.kill()))
    }

    pub fn log(&self) -> Result<File> {
        Ok(File::open(self.path.join(PLATFORM_LOG))?)
    }

    fn see_log(&self) -> String {
        format!(
            "the platform {} does not answer; see {}",
            self.name,
            self.path.join(PLATFORM_LOG).display()
        )
    }

    fn qmp(&self) -> Result<Qmp> {
        let socket = files::find_socket(&File::open(&self.path)?, QMP);
        let stream = socket.and_then(|socket| files::connect(&socket));
        stream.map_err(Into::into).and_then(Qmp::new).with_context(|| self.see_log())
    }

    /// Has the platform's network plugged in from the next [`Self::connect`], until this is dropped.
    pub fn claim_network(&self) -> Result<NetworkClaim> {
        let lock = File::create(self.path.join(NETWORK))?;
        flock(&lock, FlockOperation::LockShared)?;
        Ok(NetworkClaim { platform: self.clone(), lock })
    }

    /// Plugs the network in if any run has claimed it, and unplugs it otherwise. QEMU has one client
    /// at a time, so no other process does this in between.
    fn update_network(&self, qmp: &mut Qmp) -> Result<()> {
        let is_claimed = File::open(self.path.join(NETWORK)).is_ok_and(|f| !files::try_lock(&f));
        qmp.call("set_link", json!({ "name": qemu::NETWORK, "up": is_claimed })).map(drop)
    }

    /// Plugs in a port for a new session. The session sends its first event once the platform has
    /// booted.
    pub fn connect(&self) -> Result<UnixStream> {
        let mut qmp = self.qmp()?;
        self.update_network(&mut qmp)?;
        // Port 0 is kept for a console.
        let in_use = unplug_unused(&mut qmp)?;
        ensure!(
            in_use < PORTS - 1,
            "the platform {} has {in_use} sessions, and no more",
            self.name
        );

        let (stream, far_end) = UnixStream::pair()?;
        let id = format!("{PORT_PREFIX}{:x}", fastrand::u64(..));
        qmp.call_with("getfd", json!({ "fdname": "session" }), &[far_end.as_fd()])?;
        let address = json!({ "type": "fd", "data": { "str": "session" } });
        let backend = json!({ "type": "socket", "data": { "addr": address, "server": false } });
        qmp.call("chardev-add", json!({ "id": id, "backend": backend }))?;
        qmp.call("device_add", json!({ "driver": "virtserialport", "id": id, "chardev": id }))?;
        Ok(stream)
    }

    /// Opens a session and waits for it to be ready. Returns the platform's facts and the session.
    pub fn greet(&self, patience: Duration) -> Result<(Facts, UnixStream)> {
        let mut stream = self.connect()?;
        stream.set_read_timeout(Some(patience))?;
        match channel::receive(&mut stream) {
            Ok(Event::Ready(facts)) => Ok((facts, stream)),
            _ => bail!(self.see_log()),
        }
    }

    /// Enlarges the platform's disk and its swap. Asking again for the same size finishes a growth
    /// that was cut short.
    pub fn grow(&self, install: &Install, size: Size) -> Result<()> {
        let _turn = self.take_turn()?;
        if !self.is_running() {
            return Err(LastingError::Stopped(self.name.clone()).into());
        }
        let mut boot = self.boot(install)?;
        let old = boot.platform.swap.context("it has no disk")?;
        let disk = engine::check_disk(size.0, old.disk)?;
        let volume = old.volume.max(engine::lasting_volume(boot.platform.memory, disk));
        let (_, mut session) = self.greet(BOOT_LIMIT)?;

        self.qmp()?.call("block_resize", json!({ "device": DISK_ID, "size": disk }))?;
        boot.platform.swap = Some(Swap { disk, volume });
        boot.write(&self.path)?;
        let settings = PlatformSpec { platform_disk: Some(Size(disk)), ..self.settings()? };
        store::write_settings(&self.path, &settings)?;
        Sender::new(session.try_clone()?).send(&Control::Grow(Swap { disk, volume }))?;
        match channel::receive(&mut session) {
            Ok(Event::Ended(Ending::Stopped)) => Ok(()),
            Ok(Event::Ended(Ending::Failed(reason))) => bail!("cannot grow its swap: {reason}"),
            _ => bail!(self.see_log()),
        }
    }

    /// Ends the platform's QEMU and waits for it. The platform has nothing to save, and so is not
    /// shut down first.
    pub fn stop(&self) -> Result<()> {
        let _turn = self.take_turn()?;
        if self.is_running() {
            let pid = Boot::read(&self.path).and_then(|boot| Pid::from_raw(boot.pid as i32));
            match (self.qmp(), pid) {
                // QEMU may be gone before it answers.
                (Ok(mut qmp), _) => drop(qmp.call("quit", json!({}))),
                _ if !self.is_running() => {}
                // QEMU still holds the lock, so the process id is still its own.
                (Err(_), Some(pid)) => kill_process(pid, Signal::KILL)?,
                (Err(error), None) => return Err(error),
            }
            files::wait_for_unlock(&File::open(self.path.join(LOCK))?)?;
        }
        Ok(())
    }
}

pub struct NetworkClaim {
    platform: Lasting,
    lock: File,
}

impl Drop for NetworkClaim {
    fn drop(&mut self) {
        let _ = flock(&self.lock, FlockOperation::Unlock);
        let _ = self.platform.qmp().and_then(|mut qmp| self.platform.update_network(&mut qmp));
    }
}

/// Removes the ports whose other end has been closed, and counts the rest.
fn unplug_unused(qmp: &mut Qmp) -> Result<usize> {
    let devices = qmp.call("query-chardev", json!({}))?;
    let mut in_use = 0;
    for device in devices.as_array().into_iter().flatten() {
        let [id, state] = ["label", "filename"].map(|key| device[key].as_str().unwrap_or_default());
        if id.starts_with(PORT_PREFIX) && state.starts_with("disconnected:") {
            // QEMU may let go of the socket a moment after the port. The next call removes it then.
            let _ = qmp.call("device_del", json!({ "id": id }));
            let _ = qmp.call("chardev-remove", json!({ "id": id }));
        } else if id.starts_with(PORT_PREFIX) {
            in_use += 1;
        }
    }
    Ok(in_use)
}
