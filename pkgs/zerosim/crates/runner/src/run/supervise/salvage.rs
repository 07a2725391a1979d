//! Saves what can be saved of a target that is about to be stopped: where its vCPUs are, and the
//! files that its command has written under the working directory.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use zerosim_model::protocol::{Control, Event};
use zerosim_model::result::STACKS;
use zerosim_shared::agent::{FromAgent, ToAgent};

use super::{Run, TICK};
use crate::activity::Activity;
use crate::result_dir::ResultDir;
use crate::run::events::Input;
use crate::run::progress::Phase;
use crate::run::verdict::Stop;
use crate::stacks;

const STACKS_PATIENCE: Duration = Duration::from_secs(90);
/// How long an agent gets to begin copying the command's files, once told to, and to finish.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);
const COPY_PATIENCE: Duration = Duration::from_secs(180);

/// The target has gone or does not answer, or the user will wait no longer.
struct GiveUp;

impl Run<'_> {
    pub(super) fn salvage(&mut self, stop: &Stop, inputs: &mpsc::Receiver<Input>, dir: &ResultDir) {
        let activity = self.registration.entry.activity;
        if matches!(self.phase, Phase::BootingPlatform | Phase::Saving)
            || self.server.is_left()
            || matches!(activity, Some(Activity::Paused | Activity::Debugging))
            || self.catch_up_profile(inputs).is_err()
            || matches!(stop, Stop::Timeout(_)) && self.save_stacks(inputs, dir).is_err()
        {
            return;
        }
        let can_answer = self.phase == Phase::Running && activity != Some(Activity::Hung);
        let is_asked = matches!(stop, Stop::Timeout(_) | Stop::Asked | Stop::Signal(_));
        if can_answer && is_asked && self.keep_files(inputs).is_err() && !self.has_ended {
            let warning = "whatever the command wrote under its working directory was not kept";
            self.recorder.record.warnings.push(warning.into());
        }
    }

    fn catch_up_profile(&mut self, inputs: &mpsc::Receiver<Input>) -> Result<(), GiveUp> {
        let Some(profiler) = self.profiler.clone() else { return Ok(()) };
        self.meanwhile(inputs, move || profiler.catch_up()).map(drop)
    }

    /// Records inputs while another thread does `work`. Returns `None` if that takes too long.
    fn meanwhile<T: Send + 'static>(
        &mut self,
        inputs: &mpsc::Receiver<Input>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Option<T>, GiveUp> {
        let (worker, start) = (thread::spawn(work), Instant::now());
        while !worker.is_finished() && start.elapsed() < STACKS_PATIENCE {
            self.take(inputs)?;
        }
        Ok(worker.is_finished().then(|| worker.join().ok()).flatten())
    }

    fn save_stacks(
        &mut self,
        inputs: &mpsc::Receiver<Input>,
        dir: &ResultDir,
    ) -> Result<(), GiveUp> {
        let server = self.server.clone();
        let captured = self.meanwhile(inputs, move || {
            let (stub, kernel) = server.own_debugger()?;
            stacks::capture(stub, &kernel)
        })?;
        let saved = captured
            .unwrap_or_else(|| Err(anyhow::anyhow!("QEMU does not answer")))
            .and_then(|text| Ok(dir.late_log(STACKS)?.append(text.as_bytes())?));
        if let Err(error) = saved {
            self.recorder.record.warnings.push(format!("the stacks were not saved: {error:#}"));
        }
        Ok(())
    }

    fn keep_files(&mut self, inputs: &mpsc::Receiver<Input>) -> Result<(), GiveUp> {
        self.send(Control::Agent(ToAgent::WrapUp));
        let (start, mut patience) = (Instant::now(), AGENT_PATIENCE);
        while start.elapsed() < patience {
            match self.take(inputs)? {
                Some(FromAgent::Uptime(_)) => patience = COPY_PATIENCE,
                Some(FromAgent::Kept(_)) => return Ok(()),
                _ => {}
            }
        }
        Err(GiveUp)
    }

    /// Records the next input, if one comes soon. Returns it if it is from the agent.
    fn take(&mut self, inputs: &mpsc::Receiver<Input>) -> Result<Option<FromAgent>, GiveUp> {
        match inputs.recv_timeout(TICK) {
            Ok(Input::Event(Event::Agent(message))) => {
                self.recorder.agent(&message);
                return Ok(Some(message));
            }
            Ok(Input::Event(Event::Sample(sample))) => self.record_sample(&sample),
            Ok(Input::Event(Event::Console(bytes))) => self.recorder.console(&bytes),
            Ok(Input::Disconnected) | Err(RecvTimeoutError::Disconnected) => {
                self.is_disconnected = true;
                return Err(GiveUp);
            }
            Ok(Input::Ended(..)) => {
                self.has_ended = true;
                return Err(GiveUp);
            }
            Ok(Input::Stop(Stop::Signal(_))) => return Err(GiveUp),
            _ => {}
        }
        Ok(None)
    }
}
