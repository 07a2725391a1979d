//! `--profile`: a thread that makes a profile of the samples which the platform takes.
//!
//! All the work is done here, on the user's machine, and so none of it is on the target's clock.

mod output;
mod phases;
mod stacks;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use zerosim_model::profile::{Phase, ProfileRecord, Report, Sample};
use zerosim_shared::mappings::Change;

pub use self::output::Output;
pub use self::stacks::Debugger;
use self::stacks::Stacks;
use crate::request::RunningKernel;
use crate::stacks::sampled::Kernel;

/// How often the files are written while the target runs, on the wall.
const WRITE_INTERVAL: Duration = Duration::from_secs(30);
/// A batch of samples has at most 512K.
const MAX_QUEUED: usize = 256;
const POLL: Duration = Duration::from_millis(10);

/// The profile's summary, and a warning if it has one.
type Outcome = Result<(ProfileRecord, Option<String>)>;

pub struct Setup {
    pub kernel: RunningKernel,
    pub first: Phase,
    pub interval: Duration,
    pub output: Output,
    pub debugger: Debugger,
    /// Lets a target go that is [`Report::Lingering`].
    pub release: Box<dyn Fn() + Send>,
}

pub enum News {
    Report(Report),
    Mappings(Vec<Change>),
    ModulesChanged,
    CatchUp(mpsc::Sender<()>),
    Finish(mpsc::Sender<Outcome>),
}

#[derive(Default)]
struct Backlog {
    length: AtomicUsize,
    /// The stub's answers come by the same thread as the news, which must not wait meanwhile.
    is_visiting: AtomicBool,
}

#[derive(Clone)]
pub struct Profiler(mpsc::Sender<News>, Arc<Backlog>);

impl Profiler {
    pub fn start(mut setup: Setup) -> Self {
        let ((sender, news), backlog) = (mpsc::channel(), Arc::<Backlog>::default());
        let (debugger, visiting, taken) = (setup.debugger, backlog.clone(), backlog.clone());
        setup.debugger = Box::new(move |visit| {
            visiting.is_visiting.store(true, Ordering::Relaxed);
            debugger(visit);
            visiting.is_visiting.store(false, Ordering::Relaxed);
        });
        thread::spawn(move || {
            let take = |_: &News| _ = taken.length.fetch_sub(1, Ordering::Relaxed);
            work(setup, news.iter().inspect(take));
            taken.length.store(0, Ordering::Relaxed);
        });
        Self(sender, backlog)
    }

    /// Waits while the profiler is far behind. The target then soon waits too, off its clock.
    pub fn tell(&self, news: News) {
        let Backlog { length, is_visiting } = &*self.1;
        while length.load(Ordering::Relaxed) > MAX_QUEUED && !is_visiting.load(Ordering::Relaxed) {
            thread::sleep(POLL);
        }
        length.fetch_add(1, Ordering::Relaxed);
        if self.0.send(news).is_err() {
            length.store(0, Ordering::Relaxed);
        }
    }

    /// Names all the samples so far, for which it may read the target. Call this before that ends.
    pub fn catch_up(&self) {
        let (sender, done) = mpsc::channel();
        self.tell(News::CatchUp(sender));
        let _ = done.recv();
    }

    pub fn finish(&self) -> Outcome {
        let (sender, outcome) = mpsc::channel();
        self.tell(News::Finish(sender));
        outcome.recv().context("the profiler has gone")?
    }
}

fn work(setup: Setup, queue: impl Iterator<Item = News>) {
    let Setup { kernel, first, interval, output, debugger, release } = setup;
    let kernel = Kernel::open(&kernel);
    let warning =
        kernel.as_ref().err().map(|e| format!("the profile has no kernel symbols: {e:#}"));
    let (mut stacks, mut written) =
        (Stacks::new(kernel.ok(), first, interval, debugger), Instant::now());
    for news in queue {
        match news {
            News::Report(Report::Samples(bytes)) => {
                Sample::all(&bytes).for_each(|sample| stacks.receive(sample));
                stacks.add_due();
            }
            News::Report(Report::Mark(phase, clock)) => stacks.phases.begin(phase, *clock),
            News::Report(Report::Lingering) => {
                stacks.add_all();
                stacks.debugger = None;
                release();
            }
            News::Mappings(changes) => changes.into_iter().for_each(|change| stacks.apply(change)),
            News::ModulesChanged => stacks.forget_modules(),
            News::CatchUp(_done) => {
                stacks.add_all();
                stacks.debugger = None;
            }
            News::Finish(outcome) => {
                stacks.debugger = None;
                stacks.add_all();
                return drop(outcome.send(output.finish(&stacks).map(|record| (record, warning))));
            }
        }
        if written.elapsed() >= WRITE_INTERVAL {
            // If this keeps failing, so does the last write, and that is reported.
            let _ = output.write_so_far(&stacks);
            written = Instant::now();
        }
    }
}
