//! The run's side of `--from`: gives the session a checkpoint's devices, and later its memory.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;
use rustix::rand::{GetRandomFlags, getrandom};
use zerosim_model::protocol::{Asker, BootFile, Control};
use zerosim_shared::agent::ToAgent;
use zerosim_shared::channel::Sender;

use super::events::Input;
use super::verdict::Stop;
use crate::checkpoint::{Checkpoint, Index};

pub struct Restore {
    pub checkpoint: Arc<Checkpoint>,
    pub index: Index,
}

impl Restore {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { index: checkpoint.index()?, checkpoint }))
    }

    /// What the session needs before it is told to run the target.
    pub fn preamble(&self) -> Result<Vec<Control>> {
        let load = |blob| Ok(Control::Load(BootFile::Devices, self.checkpoint.data.read(blob)?));
        let chunks =
            self.index.chunks.iter().map(|(_, extents)| Ok(Control::Chunk(extents.clone())));
        self.index.devices.iter().map(load).chain(chunks).collect()
    }

    /// The first message for the agent, which has been waiting since it was saved.
    pub fn greeting() -> io::Result<Control> {
        let mut seed = [0; 32];
        getrandom(&mut seed, GetRandomFlags::empty())?;
        Ok(Control::Agent(ToAgent::Restored { seed }))
    }

    /// Starts a thread that answers the requests for chunks which are sent to it. For one that is
    /// damaged, it ends the run instead, while the target still waits.
    pub fn serve(
        self: Arc<Self>,
        session: Sender<Control>,
        inputs: mpsc::SyncSender<Input>,
    ) -> mpsc::SyncSender<u32> {
        let (sender, requests) = mpsc::sync_channel::<u32>(1);
        thread::spawn(move || {
            requests.iter().try_for_each(|number| {
                let (blob, _) = self.index.chunks.get(number as usize)?;
                match self.checkpoint.data.read(blob) {
                    Ok(bytes) => {
                        session.send(&Control::Answer(Asker::Memory, Ok(bytes.into()))).ok()
                    }
                    Err(error) => inputs.send(Input::Stop(Stop::Error(format!("{error:#}")))).ok(),
                }
            })
        });
        sender
    }
}
