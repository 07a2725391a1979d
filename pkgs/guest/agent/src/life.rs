//! Follows the main job from its start to its end, and the platform's orders meanwhile.
//!
//! A target usually has one main job. One that is restored from a checkpoint is in another run,
//! which starts a new main job or takes the old one over.

use std::fs::File;
use std::io::BufReader;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use rustix::fs::Mode;
use zerosim_shared::agent::{Exit, FromAgent, FromJob, Job, MAIN_JOB, Setup, ToAgent};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::sync::lock;

use crate::ending::Ending;
use crate::freeze::Freezer;
use crate::jobs::{self, Jobs};
use crate::kernel_log::KernelLog;
use crate::leftovers;
use crate::mappings::Watcher;
use crate::monitor::Monitors;
use crate::phase::Phases;
use crate::root::Root;
use crate::usage::{Usage, Vmstat};

pub struct Life {
    pub platform: Sender<FromAgent>,
    pub root: Arc<Root>,
    pub usage: Usage,
    pub kernel_log: Option<KernelLog>,
    /// What the agent said when it had booted, and says again to each new run.
    pub greeting: FromAgent,
}

/// What the listener has to tell the main thread.
#[derive(Default)]
struct News {
    is_restored: bool,
    start: Option<(Setup, Job)>,
}

#[derive(Default)]
struct Shared {
    /// The main thread holds this lock except while it waits, and only then is the target saved.
    news: Mutex<News>,
    changed: Condvar,
    ending: Mutex<Option<Arc<Ending>>>,
}

impl Shared {
    fn tell(&self, change: impl FnOnce(&mut News)) {
        change(&mut lock(&self.news));
        self.changed.notify_all();
    }

    fn wait<'a>(
        &self,
        news: MutexGuard<'a, News>,
        is_over: impl Fn(&News) -> bool,
    ) -> MutexGuard<'a, News> {
        self.changed.wait_while(news, |news| !is_over(news)).unwrap_or_else(PoisonError::into_inner)
    }

    fn finish(&self) -> std::io::Result<()> {
        let ending = lock(&self.ending).clone();
        ending.map_or(Ok(()), |ending| ending.finish())
    }
}

impl Life {
    /// Returns once the run has been told how its main job has ended.
    pub fn run(self, port: File, mut setup: Setup, mut job: Job) -> Result<()> {
        let Self { platform, root, usage, kernel_log, greeting } = self;
        let shared = Arc::new(Shared::default());
        let mut news = lock(&shared.news);
        let told = shared.clone();
        let jobs = Jobs::new(platform.clone(), move || told.tell(|_| {}));
        let phases = Phases::listen(platform.clone())?;
        let freezer = Freezer::new(root.files.clone(), platform.clone())?;
        let listener = (shared.clone(), jobs.clone(), root.clone());
        thread::spawn(move || listen(port, &listener.0, &listener.1, &listener.2, &freezer));

        loop {
            let monitors = Monitors::start(&setup.monitors, &job, &platform);
            let watcher = setup.is_profiled.then(|| watch_mappings(&platform)).flatten();
            let vmstat = Vmstat::now();
            phases.begin()?;
            let started = if job.argv.is_empty() {
                platform.send(&FromAgent::Job(MAIN_JOB, FromJob::WantsStdin)).map(Ok)?
            } else {
                rustix::process::umask(Mode::from_raw_mode(setup.umask));
                let ending = Ending::new(root.clone(), job.cwd.as_ref(), platform.clone());
                *lock(&shared.ending) = Some(Arc::new(ending));
                jobs.start_main(&job)
            };
            news = shared.wait(news, |news| news.is_restored || started.is_err() || jobs.is_over());

            if news.is_restored {
                monitors.finish();
                watcher.into_iter().for_each(Watcher::finish);
            } else {
                let exit = started.err().unwrap_or_else(|| jobs.exit());
                let parks = setup.parks && exit == Exit::Code(0);
                if !parks {
                    if let Some(warning) = leftovers::await_writers(&root.lasting, &jobs.inputs()) {
                        platform.send(&FromAgent::Warning(warning))?;
                    }
                    jobs.kill_all();
                }
                phases.finish()?;
                platform.send(&vmstat.change())?;
                monitors.finish();
                watcher.into_iter().for_each(Watcher::finish);
                usage.finish()?;
                shared.finish()?;
                kernel_log.as_ref().map_or(Ok(()), KernelLog::catch_up)?;
                if !parks {
                    return Ok(platform.send(&FromAgent::Job(MAIN_JOB, FromJob::Exited(exit)))?);
                }
                platform.send(&FromAgent::Parked)?;
                news = shared.wait(news, |news| news.is_restored);
            }

            news.is_restored = false;
            platform.send(&greeting)?;
            news = shared.wait(news, |news| news.start.is_some());
            (setup, job) = news.start.take().unwrap_or((setup, job));
            shared.changed.notify_all();
            // The new run may end before the next pulse is due.
            usage.pulse(false)?;
        }
    }
}

fn watch_mappings(platform: &Sender<FromAgent>) -> Option<Watcher> {
    let warn = |error| {
        let warning =
            format!("the profile has no programs' symbols, for want of perf events: {error}");
        platform.send(&FromAgent::Warning(warning))
    };
    Watcher::start(platform.clone()).map_err(warn).ok()
}

fn listen(port: File, shared: &Shared, jobs: &Jobs, root: &Root, freezer: &Freezer) {
    let mut port = BufReader::new(port);
    while let Ok(message) = channel::receive(&mut port) {
        match message {
            ToAgent::Start(setup, job) => shared.tell(|news| news.start = Some((*setup, job))),
            ToAgent::Exec(id, job) => jobs.exec(id, &job),
            ToAgent::Job(id, message) => jobs.deliver(id, message),
            ToAgent::Connect(id, port) => jobs.connect(id, port),
            ToAgent::Changed(changes) => root.refresh(&changes),
            ToAgent::WrapUp => {
                jobs::signal_all(libc::SIGSTOP);
                let _ = shared.finish();
            }
            ToAgent::Freeze(token) => {
                let mut news = shared.wait(lock(&shared.news), |news| news.start.is_none());
                if freezer.hold(token, &mut port).unwrap_or(false) {
                    // Whoever started the other jobs is in the run that was saved.
                    jobs.hang_up_others();
                    news.is_restored = true;
                    shared.changed.notify_all();
                }
            }
            ToAgent::Thaw | ToAgent::Restored { .. } => {}
        }
    }
}
