//! Follows a run from launch to verdict, and keeps its result and its registration up to date.
//!
//! Whatever can block, such as the user's pipes, is done by another thread. So this one is always
//! free to act on a signal or a timeout.

mod checkpoints;
mod profile;
mod salvage;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use anyhow::Result;
use zerosim_model::budget::Gauge;
use zerosim_model::profile::Report;
use zerosim_model::protocol::{Control, Ending, Event, Sample};
use zerosim_model::result::{CONSOLE_LOG, PLATFORM_LOG, Record, kernel_events};
use zerosim_model::settings::Target;
use zerosim_model::spec::RunSpec;
use zerosim_model::threshold::{self, Threshold};
use zerosim_shared::agent::{FromAgent, MAIN_JOB, Setup, ToAgent, ToJob};
use zerosim_shared::channel::Sender;
use zerosim_shared::monitor::Monitor;
use zerosim_shared::workload::Workload;
use zerosim_sys::status;
use zerosim_sys::terminal::{self, RawMode};

use super::control_server::ControlServer;
use super::events::{Events, Input};
use super::launch::Launcher;
use super::progress::{Phase, Progress};
use super::reader::Reader;
use super::record::Recorder;
use super::restore::Restore;
use super::sorter;
use super::stdio::{self, Output};
use super::storage::Storage;
use super::verdict::{Stop, Verdict};
use crate::activity::Vitals;
use crate::calibrations;
use crate::checkpoint::Draft;
use crate::lasting::BOOT_LIMIT;
use crate::preflight::Settings;
use crate::profiler::Profiler;
use crate::registry::Registration;
use crate::result_dir::ResultDir;

const TICK: Duration = Duration::from_millis(250);
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// How long a session gets to send its last sample and console lines, once told to stop.
const GRACE: Duration = Duration::from_secs(3);
/// How long a lasting platform gets to free a target's memory, before the run returns anyway.
const TEARDOWN: Duration = Duration::from_secs(600);

/// Work for the thread that writes to the session, in order.
type Errand = Box<dyn FnOnce(&Sender<Control>) -> io::Result<()> + Send>;

pub struct Run<'a> {
    settings: &'a Settings,
    recorder: Recorder,
    registration: &'a mut Registration,
    server: Arc<ControlServer>,
    progress: Progress,
    vitals: Vitals,
    timeout: Option<Duration>,
    thresholds: Vec<Threshold>,
    started: Instant,
    phase: Phase,
    raw_mode: Option<RawMode>,
    errands: Option<mpsc::Sender<Errand>>,
    low: Option<Gauge>,
    /// How many times the session has been asked to resume, and who waits for the answer.
    resumes: (u32, Vec<mpsc::Sender<Option<Gauge>>>),
    /// Whether the target has ended by itself, while it was being stopped.
    has_ended: bool,
    is_disconnected: bool,
    /// Whether the run is interactive: its command is the default shell, or has a terminal.
    is_session: bool,
    restore: Option<Arc<Restore>>,
    /// The checkpoint of `--save`, until the command has ended.
    draft: Option<Draft>,
    save: Option<PathBuf>,
    profiler: Option<Profiler>,
    measures_boot: bool,
}

impl<'a> Run<'a> {
    pub fn new(
        spec: &RunSpec,
        settings: &'a Settings,
        record: Record,
        registration: &'a mut Registration,
        server: Arc<ControlServer>,
        draft: Option<Draft>,
    ) -> Self {
        Self {
            settings,
            recorder: Recorder::new(record),
            registration,
            server,
            progress: Progress::start(spec.quiet),
            vitals: Vitals::default(),
            timeout: spec.timeout,
            thresholds: spec.fail_if.clone(),
            started: Instant::now(),
            phase: Phase::BootingPlatform,
            raw_mode: None,
            errands: None,
            low: None,
            resumes: (0, Vec::new()),
            has_ended: false,
            is_disconnected: false,
            is_session: spec.tty || spec.runs_default_shell() && !settings.job.argv.is_empty(),
            restore: None,
            draft,
            save: spec.save.clone(),
            profiler: None,
            measures_boot: matches!(spec.workload, Some((_, Workload::Boot))),
        }
    }

    /// Launches the target and follows it to its end. Returns the final record and the exit status,
    /// by which time the target is gone.
    pub fn follow(mut self, launcher: Launcher, events: &Events, dir: &ResultDir) -> (Record, u8) {
        if let Err(error) = self.attend(launcher, events, dir) {
            self.conclude(Verdict::error(format!("{error:#}")));
        }
        self.server.stop_saving();
        self.progress.close();
        let record = self.recorder.record;
        let status = record.exit_code.unwrap_or(status::SIMULATOR);
        (record, status)
    }

    fn conclude(&mut self, verdict: Verdict) {
        tracing::debug!(?verdict, "the run has ended");
        self.raw_mode = None;
        self.recorder.list_kernel_events();
        let record = &mut self.recorder.record;
        let events = kernel_events::tally(&record.kernel_events);
        record
            .warnings
            .extend(events.map(|events| format!("the target's kernel reported {events}")));
        if let Some(path) = self.save.as_ref().filter(|_| self.draft.is_some()) {
            record.warnings.push(format!("nothing was saved in {}", path.display()));
        }
        record.time.wall_s = self.started.elapsed().as_secs_f64();
        record.outcome = verdict.outcome;
        record.exit_code = Some(verdict.status);
        (record.message, record.trace, record.paused) = (verdict.message, verdict.trace, None);
    }

    fn attend(&mut self, launcher: Launcher, events: &Events, dir: &ResultDir) -> Result<()> {
        let storage = Storage::new(self.settings, dir)?;
        self.restore = self.settings.from.clone().map(Restore::new).transpose()?;
        self.restore.iter().try_for_each(|restore| storage.restore(restore))?;
        let _ = self.server.storage.set(storage.clone());
        // An interactive transcript is private, as it holds whatever was typed or looked at.
        let transcript = |name| if self.is_session { dir.private_log(name) } else { dir.log(name) };
        let monitor =
            |monitor: &Monitor| Ok((monitor.source, dir.late_log(&monitor.source.file())?));
        let (stdin_requests, stdin_queue) = mpsc::sync_channel(1);
        let mut reader = Reader {
            console: dir.log(CONSOLE_LOG)?,
            stdout: Output::new(transcript("stdout")?, io::stdout(), &self.progress)?,
            stderr: Output::new(transcript("stderr")?, io::stderr(), &self.progress)?,
            monitors: self.settings.setup.monitors.iter().map(monitor).collect::<Result<_>>()?,
            stdin_requests,
            inputs: events.sender.clone(),
            server: self.server.clone(),
            profiler: None,
        };
        let mut link = launcher.launch(self.settings, dir)?;
        let session = Sender::new(link.stream.try_clone()?);
        self.start_profiler(dir, session.clone())?;
        reader.profiler = self.profiler.clone();
        let serve = |restore: Arc<Restore>| restore.serve(session.clone(), events.sender.clone());
        let memory = self.restore.clone().map(serve);
        let sorted = sorter::start(link.stream.try_clone()?, session.clone(), &storage, memory);
        thread::spawn(move || reader.run(sorted));
        let sender = session.clone();
        let send = move |input| sender.send(&Control::job(MAIN_JOB, input));
        thread::spawn(move || stdio::feed_stdin(&stdin_queue, send));
        let (errands, queue) = mpsc::channel::<Errand>();
        self.errands = Some(errands);
        thread::spawn(move || queue.iter().try_for_each(|errand| errand(&session)));

        let mut has_ended = true;
        let verdict = match self.wait(&events.receiver, dir) {
            Ok(Some((ending, console))) => Verdict::ended(ending, &console),
            Ok(None) => Verdict::lost(link.platform_status(), &link.platform_log()),
            Err(stop) => {
                self.salvage(&stop, &events.receiver, dir);
                has_ended = self.has_ended
                    || self.phase != Phase::BootingPlatform && {
                        self.send(Control::Stop);
                        self.wind_down(&events.receiver, GRACE, false)
                    };
                Verdict::stopped(stop, &self.settings.platform)
            }
        };
        self.finish_profiler();
        self.conclude(verdict);
        dir.collect(&mut self.recorder.record);
        threshold::apply(&self.thresholds, &mut self.recorder.record);
        // Save now: freeing terabytes takes minutes, in which this process may be killed.
        let _ = dir.save(&self.recorder.record);
        if has_ended && self.settings.platform.name.is_some() {
            self.wind_down(&events.receiver, TEARDOWN, true);
        }
        if link.platform_log().contains("Call Trace:") {
            let warning = format!("the platform's kernel complained; see {PLATFORM_LOG}");
            self.recorder.record.warnings.push(warning);
        }
        Ok(())
    }

    fn send(&self, control: Control) {
        self.send_and(control, |_, _| {});
    }

    /// Queues a message for the session, and calls `then` once it is sent. Errors are ignored,
    /// since the reader notices a session that has gone.
    fn send_and(
        &self,
        control: Control,
        then: impl FnOnce(&ControlServer, &Sender<Control>) + Send + 'static,
    ) {
        let server = self.server.clone();
        self.queue(Box::new(move |s| s.send(&control).map(|()| then(&server, s))));
    }

    fn queue(&self, errand: Errand) {
        let _ = self.errands.as_ref().map(|errands| errands.send(errand));
    }

    /// Handles inputs until the session ends, and returns its ending and the end of the console.
    /// Returns `None` if the session goes away, and an error if there is a reason to stop it.
    fn wait(
        &mut self,
        inputs: &mpsc::Receiver<Input>,
        dir: &ResultDir,
    ) -> Result<Option<(Ending, String)>, Stop> {
        let (mut shown, mut saved) = (None::<Instant>, Instant::now());
        loop {
            let elapsed = self.started.elapsed();
            if let Some(limit) = self.timeout.filter(|&limit| elapsed >= limit) {
                return Err(Stop::Timeout(limit));
            }
            if self.phase == Phase::BootingPlatform && elapsed > BOOT_LIMIT {
                return Err(Stop::Error(format!("the platform did not start; see {PLATFORM_LOG}")));
            }
            self.recorder.record.time.wall_s = elapsed.as_secs_f64();
            if shown.is_none_or(|shown| shown.elapsed() >= TICK) {
                self.progress.update(self.phase, &self.recorder.record, self.low);
                dir.mirror_outbox();
                shown = Some(Instant::now());
            }
            if saved.elapsed() >= SAVE_INTERVAL {
                self.save(dir)?;
                saved = Instant::now();
            }

            match inputs.recv_timeout(TICK) {
                Ok(Input::Event(event)) => self.note(event)?,
                Ok(Input::Resized) => {
                    if let Some(size) = terminal::size().filter(|_| self.raw_mode.is_some()) {
                        self.send(Control::job(MAIN_JOB, ToJob::Resize(size)));
                    }
                }
                Ok(Input::Resume(answer)) if self.registration.entry.paused.is_some() => {
                    // The user may just have made room.
                    let storage = self.server.storage.get().cloned();
                    self.queue(Box::new(move |session| {
                        storage.map_or(Ok(()), |storage| {
                            session.send(&Control::Space(storage.space()))
                        })
                    }));
                    self.send(Control::Resume);
                    self.resumes.0 += 1;
                    self.resumes.1.push(answer);
                }
                Ok(Input::Resume(answer)) => drop(answer.send(None)),
                Ok(Input::Ended(ending, console)) => return Ok(Some((ending, console))),
                Ok(Input::Disconnected) => {
                    self.is_disconnected = true;
                    return Ok(None);
                }
                Ok(Input::Stop(stop)) => return Err(stop),
                Ok(Input::Saved(id)) => return Err(self.saved(id)),
                Err(_) => {}
            }
        }
    }

    fn save(&mut self, dir: &ResultDir) -> Result<(), Stop> {
        self.recorder.list_kernel_events();
        let (entry, record) = (&mut self.registration.entry, &self.recorder.record);
        entry.booted = matches!(self.phase, Phase::Running | Phase::Saving);
        entry.touched_bytes = record.memory.touched_bytes;
        entry.target_s = record.time.target_s;
        entry.hidden_s = record.time.hidden_s;
        self.registration.update();
        match dir.save(record).map_err(Stop::cannot_save) {
            // A detached run goes on: the guard pauses its target, and the user may yet make room.
            Err(Stop::ResultsDiskFull(_)) if self.registration.entry.detached => Ok(()),
            saved => saved,
        }
    }

    /// Records the last events of a session until it ends, or with `until_gone` until it
    /// disconnects. Returns false if `limit` passes or another signal comes first.
    fn wind_down(
        &mut self,
        inputs: &mpsc::Receiver<Input>,
        limit: Duration,
        until_gone: bool,
    ) -> bool {
        let deadline = Instant::now() + limit;
        while !self.is_disconnected {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return false };
            match inputs.recv_timeout(left) {
                Ok(Input::Event(Event::Sample(sample))) if !until_gone => {
                    self.record_sample(&sample)
                }
                Ok(Input::Event(Event::Console(bytes))) => self.recorder.console(&bytes),
                Ok(Input::Ended(..)) if !until_gone => break,
                Ok(Input::Disconnected) => self.is_disconnected = true,
                Ok(Input::Stop(Stop::Signal(_))) => return false,
                _ => {}
            }
        }
        true
    }

    fn note(&mut self, event: Event) -> Result<(), Stop> {
        match event {
            Event::Ready(facts) => {
                tracing::debug!(kernel = facts.kernel, "the platform is ready");
                self.phase = Phase::BootingTarget;
                let Settings { target, platform, .. } = self.settings;
                let credit_cycles = match target.credit_cycles {
                    0 => calibrations::credit(platform.engine, &facts.fingerprint),
                    given => Ok(given),
                };
                let credit_cycles = credit_cycles
                    .inspect_err(|error| self.recorder.record.warnings.push(format!("{error:#}")))
                    .unwrap_or(0);
                self.recorder.platform_ready(facts);
                self.launch(Target { credit_cycles, ..target.clone() })
                    .map_err(|error| Stop::Error(format!("{error:#}")))?;
            }
            Event::Console(bytes) => {
                self.recorder.console(&bytes);
                self.vitals.console();
            }
            Event::Agent(message) => {
                self.recorder.agent(&message);
                match message {
                    FromAgent::Booted { text_address, .. }
                        if self.phase == Phase::BootingTarget =>
                    {
                        self.start_job(text_address);
                    }
                    FromAgent::Parked => self.start_saving(),
                    FromAgent::Pulse { idle, .. } => self.vitals.pulse(idle),
                    _ => {}
                }
            }
            // The command has ended in time, whatever the profiler still has to do.
            Event::Profile(Report::Lingering) => self.timeout = None,
            Event::Sample(sample) => return self.sample(&sample),
            _ => {}
        }
        Ok(())
    }

    fn record_sample(&mut self, sample: &Sample) {
        if !self.settings.target.ground_truth {
            self.low = self.recorder.sample(sample, &self.settings.target, &self.settings.platform);
        }
    }

    fn sample(&mut self, sample: &Sample) -> Result<(), Stop> {
        self.record_sample(sample);
        let entry = &mut self.registration.entry;
        // While no guard answers, the target stays paused or running as it was.
        if let Some(standing) = &sample.standing {
            match standing.paused {
                Some(gauge) if !entry.detached => {
                    return Err(Stop::Paused(gauge, standing.holdings));
                }
                paused => entry.paused = paused,
            }
        }
        let paused = entry.paused;
        let (wall, is_debugged) = (self.started.elapsed(), self.server.is_debugged());
        if self.server.is_saving() {
            self.vitals.excuse(wall);
        }
        let activity = self.vitals.judge(wall, sample, paused.is_some(), is_debugged);
        (entry.activity, entry.low) = (Some(activity), self.low);
        self.server.set_activity(activity);
        if sample.resumes >= self.resumes.0 && !self.resumes.1.is_empty() {
            self.registration.update();
            for waiter in self.resumes.1.drain(..) {
                let _ = waiter.send(paused);
            }
        }
        Ok(())
    }

    fn start_job(&mut self, text_address: Option<u64>) {
        tracing::debug!("the target has booted");
        self.phase = Phase::Running;
        let mut job = self.settings.job.clone();
        if job.terminal.is_some() {
            self.progress.close();
            job.terminal = terminal::size();
            self.raw_mode = job.terminal.and_then(|_| RawMode::enter().ok());
        }
        let time_of_day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let setup = Setup { time_of_day, ..self.settings.setup.clone() };
        if self.restore.is_some() {
            let server = self.server.clone();
            self.queue(Box::new(move |session| server.refresh(session)));
        }
        let start = Control::Agent(ToAgent::Start(setup.into(), job));
        self.send_and(start, move |server, _| server.booted(text_address));
    }
}
