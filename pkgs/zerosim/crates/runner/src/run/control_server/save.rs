//! Saves the run's target to a checkpoint, for `--save` and for `0sim checkpoint`.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use zerosim_model::checkpoint::{Hardware, Part};
use zerosim_model::protocol::Control;
use zerosim_shared::channel::Sender;
use zerosim_shared::sync::lock;
use zerosim_sys::wire;

use super::{ControlServer, PAUSED, State, decline};
use crate::activity::Activity;
use crate::checkpoint::{Draft, Index, Origin};
use crate::request::Reply;
use crate::run::events::Input;
use crate::run::verdict::Stop;

/// What a run has to know to save its target.
pub struct Savable {
    pub origin: Origin,
    /// The image that the target has booted, which may be replaced on disk while it runs.
    pub kernel: File,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The target's command has ended, and so does the run.
    Parked,
    /// The command is running, and the target goes on.
    Running,
    /// The command is running, and the run ends.
    Leaving,
}

impl ControlServer {
    pub(super) fn checkpoint(
        &self,
        stream: &UnixStream,
        path: &Path,
        occasion: Occasion,
    ) -> io::Result<()> {
        let Some(savable) = self.savable.get() else {
            return decline(stream, "a target needs zbit and a platform to be saved");
        };
        let draft = match Draft::begin(path, &savable.kernel) {
            Ok(draft) => draft,
            Err(error) => return decline(stream, &error.to_string()),
        };
        let reply = match self.save(draft, occasion) {
            Ok(_) => Reply::Granted,
            Err(error) => Reply::Failed(format!("{error:#}")),
        };
        let replied = wire::send(stream, &reply);
        if occasion == Occasion::Leaving {
            let _ = self.inputs.send(Input::Stop(Stop::Asked));
        }
        replied
    }

    /// Returns the checkpoint's id. Unless the occasion is [`Occasion::Running`], the target stays
    /// stopped, so that it does nothing that it would do again when it is restored.
    pub fn save(&self, draft: Draft, occasion: Occasion) -> Result<String> {
        drop(self.wait_until(State::is_done_booting));
        let _turn = lock(&self.saving);
        // Declared after the turn, so that it is dropped within it.
        let (mut draft, (sender, parts)) = (draft, mpsc::sync_channel(4));
        let mut state = lock(&self.state);
        ensure!(!state.is_paused(), PAUSED);
        ensure!(state.debugger.is_none(), "a debugger is attached to the target");
        let session = state.session.clone().filter(|_| state.activity != Activity::Hung);
        let session = session.context("the target has hung; see 0sim stacks")?;
        ensure!(!state.is_left, "the target is ending");
        state.parts = Some(sender);
        drop(state);

        // The file server would be saved as having told the target of changes that it has not had.
        let refreshing = lock(&self.refreshing);
        session.send(&Control::Save)?;
        let taken = self.take(&parts, &mut draft, &session, occasion);
        drop(refreshing);
        lock(&self.state).parts = None;
        let (hardware, index, is_running) = taken?;
        let origin = self.savable.get().context("the target cannot be saved")?.origin.clone();
        draft.finish(origin, is_running, hardware, &index)
    }

    /// Takes all that the session sends, even after the disk has failed, since only then can the
    /// target go on.
    fn take(
        &self,
        parts: &mpsc::Receiver<Part>,
        draft: &mut Draft,
        session: &Sender<Control>,
        occasion: Occasion,
    ) -> Result<(Hardware, Index, bool)> {
        let (mut hardware, mut index, mut written) =
            (Hardware::default(), Index::default(), Ok(()));
        loop {
            match parts.recv().map_err(|_| anyhow!("the target has ended"))? {
                Part::Hardware(its) => hardware = its,
                Part::Devices(bytes) => {
                    written = written
                        .and_then(|()| draft.data.add(&bytes))
                        .map(|b| index.devices.push(b));
                }
                Part::Chunk { extents, bytes } => {
                    let blob = written.and_then(|()| draft.data.add(&bytes));
                    written = blob.map(|blob| index.chunks.push((blob, extents)));
                }
                Part::Done => break,
                Part::Failed(why) => bail!(why),
            }
        }
        // The command may have ended just before it was saved.
        let is_running = !lock(&self.state).is_parked;
        let storage = self.storage.get().context("the target has no files")?;
        let written = written.and_then(|()| storage.save(draft, &mut index, is_running));
        match occasion {
            Occasion::Running => session.send(&Control::GoOn)?,
            _ => lock(&self.state).is_left = true,
        }
        Ok(written.map(|()| (hardware, index, is_running))?)
    }

    pub fn pass_to_saver(&self, part: Part) {
        let parts = lock(&self.state).parts.clone();
        let _ = parts.map(|parts| parts.send(part));
    }

    /// Whether the target has been saved, and stays stopped.
    pub fn is_left(&self) -> bool {
        lock(&self.state).is_left
    }

    pub fn is_saving(&self) -> bool {
        lock(&self.state).parts.is_some()
    }

    pub fn parked(&self) {
        lock(&self.state).is_parked = true;
    }

    /// Ends a save that is under way, and waits until its draft is either whole or gone.
    pub fn stop_saving(&self) {
        let mut state = lock(&self.state);
        (state.parts, state.is_left) = (None, true);
        drop(state);
        drop(lock(&self.saving));
    }
}
