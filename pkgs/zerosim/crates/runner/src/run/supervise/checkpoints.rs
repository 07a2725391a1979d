//! Where a target comes from and goes to: boots or restores it, and saves it for `--save`.

use std::thread;

use anyhow::Result;
use zerosim_model::protocol::Control;
use zerosim_model::result::CheckpointRecord;
use zerosim_model::settings::Target;

use super::Run;
use crate::profiler::Profiler;
use crate::run::boot_files::BootFiles;
use crate::run::control_server::save::Occasion;
use crate::run::events::Input;
use crate::run::progress::Phase;
use crate::run::restore::Restore;
use crate::run::verdict::Stop;

impl Run<'_> {
    pub(super) fn launch(&mut self, target: Target) -> Result<()> {
        let mut last = Control::Run(target.into());
        if let Some(restore) = &self.restore {
            restore.preamble()?.into_iter().for_each(|control| self.send(control));
            self.send(std::mem::replace(&mut last, Restore::greeting()?));
        } else {
            let files = BootFiles::read(&self.settings.target.kernel, &self.settings.agent)?;
            self.queue(Box::new(|session| files.send(session)));
        }
        self.send_and(last, |server, session| server.launched(session.clone()));
        Ok(())
    }

    pub(super) fn start_saving(&mut self) {
        let Some(draft) = self.draft.take() else { return };
        (self.phase, self.raw_mode) = (Phase::Saving, None);
        let (server, profiler) = (self.server.clone(), self.profiler.clone());
        thread::spawn(move || {
            profiler.inspect(Profiler::catch_up);
            let _ = server.inputs.send(Input::Saved(server.save(draft, Occasion::Parked)));
        });
    }

    pub(super) fn saved(&mut self, id: Result<String>) -> Stop {
        let path = self.save.clone().unwrap_or_default();
        match id {
            Ok(id) => {
                let path = path.canonicalize().unwrap_or(path).to_string_lossy().into();
                self.recorder.record.saved = Some(CheckpointRecord { path, id });
                Stop::Saved
            }
            Err(error) => Stop::Error(format!("cannot save {}: {error:#}", path.display())),
        }
    }
}
