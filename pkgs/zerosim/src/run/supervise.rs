//! Follows a run from launch to verdict, and keeps its result up to date.
//!
//! Whatever can block, such as the user's pipes, is done by another thread. So this one is always
//! free to act on a signal or a timeout.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use zerosim_shared::agent::{FromAgent, ToAgent};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::size::{MIB, Size};

use super::launch::Launcher;
use super::progress::{self, Phase, Progress};
use super::stdio::{self, Output, RawMode};
use super::verdict::{Stop, Verdict};
use crate::appliance::listing::Listing;
use crate::cli::RunArgs;
use crate::preflight::Settings;
use crate::protocol::{Control, Ending, Event, Facts};
use crate::result::{CONSOLE_LOG, PLATFORM_LOG, Record, ResultDir, status};

const TICK: Duration = Duration::from_millis(250);
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// How long a session gets to send its last sample and console lines, once told to stop.
const GRACE: Duration = Duration::from_secs(3);
/// Far more than a busy machine needs to emulate a platform's boot.
const PLATFORM_BOOT_LIMIT: Duration = Duration::from_secs(600);
/// Enough of the console for a panic and its trace.
const CONSOLE_TAIL: usize = 64 << 10;
/// More than firmware keeps of a target's RAM.
const FIRMWARE_SLACK: u64 = 16 * MIB;

const NO_OVERLAY: &str =
    "the target's kernel lacks CONFIG_OVERLAY_FS, so your files were read-only";

enum Input {
    Event(Event),
    /// With the end of the console.
    Ended(Ending, String),
    Disconnected,
    Stop(Stop),
    Resized,
}

pub struct Inbox {
    sender: mpsc::SyncSender<Input>,
    receiver: mpsc::Receiver<Input>,
    /// Once set, a signal ends the process at once.
    finished: Arc<AtomicBool>,
}

impl Inbox {
    pub fn with_signals() -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(64);
        let finished = Arc::new(AtomicBool::new(false));
        let mut signals = Signals::new([SIGWINCH])?;
        for signal in [SIGINT, SIGTERM, SIGQUIT, SIGHUP] {
            if signal != SIGHUP || !is_ignored(signal) {
                let status = status::INTERRUPTED.into();
                signal_hook::flag::register_conditional_shutdown(signal, status, finished.clone())?;
                signals.add_signal(signal)?;
            }
        }
        let inputs = sender.clone();
        thread::spawn(move || {
            signals.forever().try_for_each(|signal| match signal {
                SIGWINCH => inputs.send(Input::Resized).ok(),
                signal => inputs.send(Input::Stop(Stop::Signal(signal))).ok(),
            })
        });
        Ok(Self { sender, receiver, finished })
    }
}

/// As `nohup` leaves SIGHUP.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, valid when zeroed, and the call only writes it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Returns the exit status. By then every process of the run is gone.
pub fn run(
    args: &RunArgs,
    settings: &Settings,
    launcher: Launcher,
    inbox: Inbox,
    dir: &ResultDir,
    record: Record,
    listing: Option<Listing>,
) -> Result<u8> {
    let mut run = Run {
        settings,
        dir,
        record,
        listing,
        progress: Progress::start(args.quiet),
        timeout: args.timeout,
        started: Instant::now(),
        phase: Phase::BootingPlatform,
        raw_mode: None,
    };
    let verdict = run
        .follow(launcher, &inbox)
        .unwrap_or_else(|error| Verdict::stopped(Stop::Error(format!("{error:#}"))));
    run.raw_mode = None;

    let Run { mut record, progress, started, .. } = run;
    record.time.wall_s = started.elapsed().as_secs_f64();
    record.outcome = verdict.outcome;
    record.exit_code = Some(verdict.status);
    record.message = verdict.message;
    let saved = dir.save(&record);
    inbox.finished.store(true, Ordering::SeqCst);
    progress.close();
    progress::summarize(&record, dir, args.quiet);
    anyhow::Context::context(saved, "cannot write result.json")?;
    Ok(verdict.status)
}

struct Run<'a> {
    settings: &'a Settings,
    dir: &'a ResultDir,
    record: Record,
    listing: Option<Listing>,
    progress: Progress,
    timeout: Option<Duration>,
    started: Instant,
    phase: Phase,
    raw_mode: Option<RawMode>,
}

impl Run<'_> {
    fn follow(&mut self, launcher: Launcher, inbox: &Inbox) -> Result<Verdict> {
        self.dir.save(&self.record)?;
        let (stdin_requests, stdin_queue) = mpsc::sync_channel(1);
        let reader = Reader {
            console: self.dir.log(CONSOLE_LOG)?,
            stdout: Output::new(self.dir.log("stdout")?, io::stdout(), &self.progress)?,
            stderr: Output::new(self.dir.log("stderr")?, io::stderr(), &self.progress)?,
            stdin_requests,
            inputs: inbox.sender.clone(),
        };
        let link = launcher.launch(self.dir)?;
        let stream = link.stream.try_clone()?;
        thread::spawn(move || reader.run(stream));
        let session = Sender::new(link.stream.try_clone()?);
        let sender = session.clone();
        thread::spawn(move || stdio::feed_stdin(&stdin_queue, &sender));
        let (controls, queue) = mpsc::channel();
        thread::spawn(move || queue.iter().try_for_each(|control| session.send(&control)));

        let verdict = match self.wait(&inbox.receiver, &controls) {
            Ok(Some((ending, console))) => {
                Verdict::ended(ending, &console, self.settings.platform.swap.is_some())
            }
            Ok(None) => Verdict::lost(&link.platform_log()),
            Err(stop) => {
                if self.phase != Phase::BootingPlatform && controls.send(Control::Stop).is_ok() {
                    self.wind_down(&inbox.receiver);
                }
                Verdict::stopped(stop)
            }
        };
        if link.platform_log().contains("Call Trace:") {
            self.record
                .warnings
                .push(format!("the platform's kernel complained; see {PLATFORM_LOG}"));
        }
        Ok(verdict)
    }

    /// Until the session ends, or goes away (`None`), or there is a reason to stop it.
    fn wait(
        &mut self,
        inputs: &mpsc::Receiver<Input>,
        controls: &mpsc::Sender<Control>,
    ) -> Result<Option<(Ending, String)>, Stop> {
        let mut saved = Instant::now();
        loop {
            let elapsed = self.started.elapsed();
            if let Some(limit) = self.timeout.filter(|&limit| elapsed >= limit) {
                return Err(Stop::Timeout(limit));
            }
            if self.phase == Phase::BootingPlatform && elapsed > PLATFORM_BOOT_LIMIT {
                return Err(Stop::Error(format!("the platform did not start; see {PLATFORM_LOG}")));
            }
            self.record.time.wall_s = elapsed.as_secs_f64();
            self.progress.update(self.phase, &self.record);
            if saved.elapsed() >= SAVE_INTERVAL {
                self.dir.save(&self.record).map_err(Stop::cannot_save)?;
                // A listing that is out of date is no reason to end a run.
                let _ = self.listing.as_mut().map(|listing| listing.update(&self.record));
                saved = Instant::now();
            }

            let reply = match inputs.recv_timeout(TICK) {
                Ok(Input::Event(event)) => self.note(event),
                Ok(Input::Resized) => stdio::terminal_size()
                    .filter(|_| self.raw_mode.is_some())
                    .map(|size| Control::Agent(ToAgent::Resize(size))),
                Ok(Input::Ended(ending, console)) => return Ok(Some((ending, console))),
                Ok(Input::Disconnected) => return Ok(None),
                Ok(Input::Stop(stop)) => return Err(stop),
                Err(_) => None,
            };
            // A session that is gone is noticed by its reader.
            let _ = reply.map(|control| controls.send(control));
        }
    }

    /// Takes what a stopping session still has to say. A second signal cuts that short.
    fn wind_down(&mut self, inputs: &mpsc::Receiver<Input>) {
        let deadline = Instant::now() + GRACE;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match inputs.recv_timeout(left) {
                Ok(Input::Event(event @ Event::Sample(_))) => drop(self.note(event)),
                Ok(Input::Ended(..) | Input::Disconnected | Input::Stop(Stop::Signal(_))) => break,
                _ => {}
            }
        }
    }

    /// Records an event, and gives the answer to it.
    fn note(&mut self, event: Event) -> Option<Control> {
        let ground_truth = self.settings.target.ground_truth;
        let Record { time, memory, warnings, .. } = &mut self.record;
        match event {
            Event::Ready(facts) => return Some(self.platform_ready(facts)),
            Event::Agent(FromAgent::Booted { kernel, memory_bytes })
                if self.phase != Phase::Running =>
            {
                return Some(self.target_booted(kernel, memory_bytes));
            }
            Event::Agent(FromAgent::NoOverlay) if !warnings.iter().any(|w| w == NO_OVERLAY) => {
                warnings.push(NO_OVERLAY.into());
            }
            Event::Agent(FromAgent::Touched(bytes)) => {
                memory.touched_bytes = memory.touched_bytes.max(bytes);
            }
            // With no platform to keep its time, the guest has to say.
            Event::Agent(FromAgent::Uptime(ns)) if ground_truth => time.target_s = ns as f64 / 1e9,
            Event::Sample(sample) if !ground_truth => {
                time.target_s = sample.target_s;
                time.hidden_s = sample.hidden_s;
                time.peak_skew_s = sample.peak_skew_s;
                memory.platform = sample.memory;
            }
            _ => {}
        }
        None
    }

    fn platform_ready(&mut self, facts: Facts) -> Control {
        self.phase = Phase::BootingTarget;
        let Record { platform, warnings, .. } = &mut self.record;
        if !self.settings.target.ground_truth {
            if facts.zswap_pool != "ztier" || facts.zswap_compressor != "stride" {
                warnings
                    .push("the platform's zswap does not use ztier and the stride codec".into());
            }
            if facts.swap_devices.is_empty() {
                warnings.push("the platform has no swap, so it can only drop zero pages".into());
            }
            platform.kernel = facts.kernel;
            platform.zswap_pool = facts.zswap_pool;
            platform.zswap_compressor = facts.zswap_compressor;
            platform.swap_devices = facts.swap_devices;
        }
        Control::Run(Box::new(self.settings.target.clone()))
    }

    fn target_booted(&mut self, kernel: String, memory_bytes: Option<u64>) -> Control {
        self.phase = Phase::Running;
        self.record.time.boot_wall_s = Some(self.started.elapsed().as_secs_f64());
        self.record.target.kernel = kernel;
        let asked = self.record.target.memory_bytes;
        if let Some(seen) = memory_bytes.filter(|seen| seen.abs_diff(asked) > FIRMWARE_SLACK) {
            let warning =
                format!("the target's memory map has {}, not {}", Size(seen), Size(asked));
            self.record.warnings.push(warning);
        }
        let mut job = self.settings.job.clone();
        if job.terminal.is_some() {
            self.progress.close();
            job.terminal = stdio::terminal_size();
            self.raw_mode = job.terminal.and_then(|_| RawMode::enter().ok());
        }
        Control::Agent(ToAgent::Start(job))
    }
}

/// Reads the session's events, and deals with the streams among them itself.
struct Reader {
    console: File,
    stdout: Output,
    stderr: Output,
    stdin_requests: mpsc::SyncSender<()>,
    inputs: mpsc::SyncSender<Input>,
}

impl Reader {
    fn run(mut self, stream: UnixStream) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let mut tail = Vec::new();
        while let Ok(event) = channel::receive(&mut stream) {
            let written = match event {
                Event::Console(bytes) => {
                    tail.extend(&bytes);
                    tail.drain(..tail.len().saturating_sub(CONSOLE_TAIL));
                    let saved = self.console.write_all(&bytes).map_err(Stop::cannot_save);
                    Stop::from_console(&tail, bytes.len()).map_or(saved, Err)
                }
                Event::Agent(FromAgent::Stdout(bytes)) => self.stdout.write(&bytes),
                Event::Agent(FromAgent::Stderr(bytes)) => self.stderr.write(&bytes),
                Event::Agent(FromAgent::WantsStdin) => {
                    let _ = self.stdin_requests.try_send(());
                    continue;
                }
                Event::Ended(ending) => {
                    let console = String::from_utf8_lossy(&tail).into();
                    return self.inputs.send(Input::Ended(ending, console)).ok();
                }
                event => {
                    self.inputs.send(Input::Event(event)).ok()?;
                    continue;
                }
            };
            if let Err(stop) = written {
                self.inputs.send(Input::Stop(stop)).ok()?;
            }
        }
        self.inputs.send(Input::Disconnected).ok()
    }
}
