//! Saves a target: has its agent come to rest, stops its QEMU, and sends all of it to the run.

use std::fs::File;
use std::io::Seek;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use zerosim_model::checkpoint::Part;
use zerosim_model::protocol::Event;
use zerosim_shared::agent::ToAgent;
use zerosim_shared::channel::Sender;

use super::Machine;
use super::chunk::Packer;
use crate::clock::TargetClock;
use crate::qemu_args::target::DEVICES_FD;

const AGENT_PATIENCE: Duration = Duration::from_secs(120);

/// What a saver waits for.
pub enum Cue {
    /// The run wants the target saved.
    Save,
    /// The agent has answered the [`ToAgent::Freeze`] with this number.
    Frozen(u32),
    /// The run has all that it needs of a saved target.
    GoOn,
}

pub struct Saver {
    pub machine: Arc<Machine>,
    /// The file that QEMU has as [`DEVICES_FD`].
    pub devices: File,
    pub agent: Sender<ToAgent>,
    pub events: Sender<Event>,
    pub clock: Option<Arc<TargetClock>>,
}

impl Saver {
    /// Returns once no more cues can come. An error means that the target cannot go on.
    pub fn serve(&self, cues: &mpsc::Receiver<Cue>) -> Result<()> {
        for token in 0.. {
            if !cues.iter().any(|cue| matches!(cue, Cue::Save)) {
                break;
            }
            // Whatever else the agent were sent now would be lost to a restored target.
            let mut agent = self.agent.hold();
            let mut freeze =
                || agent.send(&ToAgent::Freeze(token)).map(|()| self.stop(token, cues));
            let stopped = match &self.clock {
                Some(clock) => clock.hold(freeze)?,
                None => freeze()?,
            };
            match stopped.and_then(|()| self.send_all()) {
                Ok(()) if !cues.iter().any(|cue| matches!(cue, Cue::GoOn)) => break,
                Ok(()) => {}
                Err(error) => self.send(Part::Failed(format!("{error:#}")))?,
            }
            agent.send(&ToAgent::Thaw)?;
            self.machine.call("cont", json!({})).context("the saved target cannot go on")?;
        }
        Ok(())
    }

    fn stop(&self, token: u32, cues: &mpsc::Receiver<Cue>) -> Result<()> {
        loop {
            match cues.recv_timeout(AGENT_PATIENCE) {
                Ok(Cue::Frozen(answered)) if answered == token => break,
                Ok(_) => {}
                Err(_) => bail!("the target's agent does not answer"),
            }
        }
        self.machine.call("stop", json!({}))?;
        if let Some(clock) = &self.clock {
            ensure!(clock.read()?.status.attached(), "the target is not on the virtual clock");
        }
        Ok(())
    }

    fn send(&self, part: Part) -> Result<()> {
        Ok(self.events.send(&Event::Saving(part))?)
    }

    fn send_all(&self) -> Result<()> {
        let ram = self.machine.ram()?;
        self.send(Part::Hardware(self.machine.hardware()?))?;

        // Despite its name, this needs no Xen. It writes all of a migration but the RAM.
        let file = json!({ "filename": format!("/dev/fd/{DEVICES_FD}"), "live": false });
        self.machine.call("xen-save-devices-state", file)?;
        (&self.devices).rewind()?;
        self.events.pump(&self.devices, |bytes| Event::Saving(Part::Devices(bytes)))?;
        self.devices.set_len(0)?;

        let mut packer = Packer::default();
        ram.export(|extent, piece| {
            packer.add(extent, piece).map_or(Ok(()), |full| self.send(full))
        })?;
        packer.finish().into_iter().chain([Part::Done]).try_for_each(|part| self.send(part))
    }
}
