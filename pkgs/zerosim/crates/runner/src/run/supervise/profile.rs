//! Starts a run's profiler, and puts what it has found in the record.

use std::io;

use zerosim_model::profile::Phase;
use zerosim_model::protocol::Control;
use zerosim_shared::channel::Sender;

use super::Run;
use crate::profiler::{Output, Profiler, Setup};
use crate::result_dir::ResultDir;

impl Run<'_> {
    pub(super) fn start_profiler(
        &mut self,
        dir: &ResultDir,
        session: Sender<Control>,
    ) -> io::Result<()> {
        let Some(interval) = self.settings.target.sampling else { return Ok(()) };
        let server = self.server.clone();
        self.profiler = Some(Profiler::start(Setup {
            kernel: server.kernel(),
            first: if self.restore.is_some() { Phase::Preparing } else { Phase::Boot },
            interval,
            output: Output::new(dir, interval, self.measures_boot)?,
            debugger: Box::new(move |visit| server.visit(visit)),
            release: Box::new(move || drop(session.send(&Control::Stop))),
        }));
        Ok(())
    }

    pub(super) fn finish_profiler(&mut self) {
        let record = &mut self.recorder.record;
        match self.profiler.take().map(|profiler| profiler.finish()) {
            Some(Ok((profile, warning))) => {
                record.profile = Some(profile);
                record.warnings.extend(warning);
            }
            Some(Err(error)) => {
                record.warnings.push(format!("the profile was not saved: {error:#}"))
            }
            None => {}
        }
    }
}
