//! The platform's side of a run: launches the target's QEMU, relays its agent and console, and
//! samples the platform until the target ends.

mod bitmaps;
mod boot_files;
mod checkpoint;
mod debugger;
mod disk;
mod footprint;
pub mod guard_client;
mod link;
mod nbd;
pub mod ports;
pub mod profile;
pub mod relay;
mod sampler;
mod stall;
mod unprivileged;
mod zbit;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use zerosim_model::checkpoint::Hardware;
use zerosim_model::profile::{Phase, Report};
use zerosim_model::protocol::{Asker, BootFile, Control, Ending, Event};
use zerosim_model::settings::{Clock, Target};
use zerosim_shared::agent::ToAgent;
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::scheduling::{self, Waking};
use zerosim_sys::{confine, qemu};

use self::boot_files::BootFiles;
use self::checkpoint::save::{Cue, Saver};
use self::checkpoint::{Machine, restore};
use self::debugger::Debugger;
use self::guard_client::GuardClient;
use self::link::Link;
use self::profile::Feed;
use self::relay::Step;
use self::sampler::Sampler;
use self::stall::Stall;
use crate::clock::{TargetClock, leak};
use crate::qemu_args::target::{
    CONSOLE_FD, DISK_FD, FILES_FD, GDB_FD, MONITOR_FD, PORT_FD, command_line,
};
use crate::{slow, swap};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_QEMU_ERRORS: u64 = 4096;
/// An embedded platform's second disk.
const SWAP_DISK: &str = "/dev/vdb";

/// Serves one request, which is usually to run a target. The target is gone when this returns.
pub fn serve(
    mut input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> io::Result<()> {
    let link = Link::new(output);
    let events = link.events();
    let end = |ending: Result<Ending>| {
        events.send(&Event::Ended(ending.unwrap_or_else(|e| Ending::Failed(format!("{e:#}")))))
    };
    events.send(&Event::Ready(sampler::facts()?))?;
    let boot_files = BootFiles::new()?;
    let mut index = restore::Index::default();
    let request = loop {
        match channel::receive(&mut input)? {
            Control::Load(file, piece) => boot_files.append(file, &piece)?,
            Control::Chunk(extents) => index.add_chunk(extents),
            request => break request,
        }
    };
    match request {
        Control::Run(target) => match Session::launch(&target, boot_files, link) {
            // Taking down a large target is slow, so the session is dropped only after its end is
            // sent.
            Ok(mut session) => {
                if let Some(saved) = target.restored {
                    session.restore(saved, index);
                }
                end(session.watch(input, &events))
            }
            Err(error) => end(Err(error)),
        },
        Control::Grow(to) => {
            end(swap::grow_to(SWAP_DISK.as_ref(), to.disk, to.volume).map(|()| Ending::Stopped))
        }
        Control::Calibrate => match leak::calibrate() {
            Ok(calibration) => events.send(&Event::Calibrated(calibration)),
            Err(error) => end(Err(error)),
        },
        Control::Try => end(leak::glance(0).map(|_| Ending::Stopped)),
        _ => end(Ok(Ending::Stopped)),
    }
}

struct Session {
    qemu: Child,
    machine: Arc<Machine>,
    agent: UnixStream,
    console: UnixStream,
    debugger: Debugger,
    guard: Arc<GuardClient>,
    clock: Option<Arc<TargetClock>>,
    feed: Option<Arc<Feed>>,
    sampler: Sampler,
    stall: Stall,
    boot_files: BootFiles,
    link: Arc<Link>,
    reporter: mpsc::Sender<News>,
    news: mpsc::Receiver<News>,
}

/// What the threads of a session tell its main one.
enum News {
    Reached(Step),
    /// `None` means that QEMU is ending by itself.
    Ended(Option<Ending>),
}

impl Session {
    fn launch(target: &Target, boot_files: BootFiles, link: Arc<Link>) -> Result<Self> {
        let mut command = command_line(target).command();
        let needs = confine::Needs { network: target.subnet.is_some(), ..Default::default() };
        confine::qemu(&mut command, &needs).context("cannot confine the target's QEMU")?;
        let clock = match target.clock {
            Clock::Virtual => Some(Arc::new(TargetClock::bind_to(&mut command, target)?)),
            Clock::Host => None,
        };
        let meter = clock.as_deref().map_or(Ok(None), |clock| slow::arrange(target, clock))?;
        if !target.ground_truth && target.window > 0 {
            zbit::opt_in(&mut command, target.window);
        }
        if let Some(cpus) = &target.pin {
            cpus.confine(&mut command);
        }
        // The vCPUs' threads inherit this. See `relay::files`.
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| {
                scheduling::set(0, Waking::Waits);
                Ok(())
            })
        };
        unprivileged::arrange(&mut command);
        let (agent, agent_end) = UnixStream::pair()?;
        let (console, console_end) = UnixStream::pair()?;
        let (files, files_end) = UnixStream::pair()?;
        let (monitor, monitor_end) = UnixStream::pair()?;
        let (debugger, stub) = Debugger::new().context("cannot make a socket for gdb")?;
        let mut fds = vec![
            (PORT_FD, agent_end.into()),
            (CONSOLE_FD, console_end.into()),
            (FILES_FD, files_end.into()),
            (GDB_FD, stub.into()),
            (MONITOR_FD, monitor_end.into()),
        ];
        fds.extend(boot_files.for_qemu()?);
        if let Some(size) = target.scratch_disk {
            let (requests, disk_end) = UnixStream::pair()?;
            let line = link.line(Asker::Disk, clock.clone());
            disk::serve(requests, size, target.slow_disk.zip(clock.clone()), line)?;
            fds.push((DISK_FD, disk_end.into()));
        }
        qemu::pass_fds(&mut command, fds);
        let feed =
            target.sampling.and(clock.clone()).map(|clock| Feed::start(clock, link.events()));
        let sampler = Sampler::start(clock.clone(), meter)?;
        let qemu =
            command.stderr(Stdio::piped()).spawn().context("cannot start the target's QEMU")?;
        let (line, pid) = (link.line(Asker::Files, clock.clone()), qemu.id());
        thread::spawn(move || relay::files(&files, &line, pid));
        // If the platform runs out of memory, have it kill QEMU, so that we survive to report it.
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", qemu.id()), "1000");
        let (guard, stall) =
            (GuardClient::start(qemu.id(), &target.name), Stall::new(target.stall));
        if target.memory >= bitmaps::MIN_TARGET && !target.ground_truth {
            bitmaps::follow(&qemu, target.memory, target.restored.is_some());
        }
        let (machine, (reporter, news)) = (Machine::new(&qemu, monitor)?.into(), mpsc::channel());
        Ok(Self {
            machine,
            reporter,
            news,
            qemu,
            agent,
            console,
            debugger,
            guard,
            clock,
            feed,
            sampler,
            stall,
            boot_files,
            link,
        })
    }

    /// Starts a thread for that, since it needs the answers that [`Self::watch`] passes on.
    fn restore(&self, saved: Hardware, index: restore::Index) {
        let (machine, line) = (self.machine.clone(), self.link.line(Asker::Memory, None));
        let (failed, failed_later) = (self.on_failure(), self.on_failure());
        thread::spawn(move || {
            restore::run(&machine, &saved, (index, line), failed_later).map_err(|error| {
                // If QEMU is giving up, it says why better than we can.
                thread::sleep(SAMPLE_INTERVAL);
                failed(error);
            })
        });
    }

    /// Returns what another thread calls to end the session.
    fn on_failure(&self) -> impl FnOnce(anyhow::Error) + use<> {
        let reporter = self.reporter.clone();
        move |error| drop(reporter.send(News::Ended(Some(Ending::Failed(format!("{error:#}"))))))
    }

    /// Starts the thread that saves the target whenever it is cued to.
    fn start_saver(
        &self,
        agent: Sender<ToAgent>,
        events: &Sender<Event>,
    ) -> Result<mpsc::Sender<Cue>> {
        let (machine, events, clock) = (self.machine.clone(), events.clone(), self.clock.clone());
        let devices = self.boot_files.file(BootFile::Devices)?;
        let saver = Saver { machine, devices, agent, events, clock };
        let ((cue, cues), failed) = (mpsc::channel(), self.on_failure());
        thread::spawn(move || saver.serve(&cues).map_err(failed));
        Ok(cue)
    }

    /// Sends the last samples. With `lingers`, waits until the run has no more use for the target.
    fn end_profile(&self, lingers: bool) -> io::Result<()> {
        let Some(feed) = &self.feed else { return Ok(()) };
        feed.mark(Phase::Over).and_then(|()| feed.flush())?;
        if lingers {
            feed.send(Report::Lingering)?;
            self.news.iter().find(|news| matches!(news, News::Ended(_)));
        }
        Ok(())
    }

    fn watch(
        &mut self,
        mut input: impl Read + Send + 'static,
        events: &Sender<Event>,
    ) -> Result<Ending> {
        let (reporter, to_agent) = (self.reporter.clone(), Sender::new(self.agent.try_clone()?));
        let saver = self.start_saver(to_agent.clone(), events)?;
        let (sockets, cues) = ((to_agent, self.console.try_clone()?), saver.clone());
        let (guard, link, sender) = (self.guard.clone(), self.link.clone(), reporter.clone());
        let debugger = self.debugger.start(events)?;
        thread::spawn(move || {
            let ending = relay::controls(&mut input, sockets, &debugger, &cues, &guard, &link);
            let _ = sender.send(News::Ended(Some(ending)));
            link.close();
            drop((debugger, guard));
            // Only a read notices that the other side of a port has gone.
            io::copy(&mut input, &mut io::sink())
        });
        let (agent, guard, sender) = (self.agent.try_clone()?, self.guard.clone(), events.clone());
        let (clock, feed) = (self.clock.clone(), self.feed.clone());
        thread::spawn(move || {
            let reached = |step| drop(reporter.send(News::Reached(step)));
            let frozen = |token| drop(saver.send(Cue::Frozen(token)));
            let timing = (clock.as_deref(), feed.as_deref());
            let ending = relay::agent(agent, &sender, reached, frozen, &guard, timing);
            reporter.send(News::Ended(ending))
        });
        let (console, sender) = (self.console.try_clone()?, events.clone());
        let console = thread::spawn(move || sender.pump(console, Event::Console));
        let stderr = self.qemu.stderr.take().context("QEMU has no stderr")?;
        let errors = thread::spawn(|| first_lines(stderr));

        let ending = loop {
            let news = self.news.recv_timeout(SAMPLE_INTERVAL);
            match news {
                Ok(News::Reached(Step::Booted)) => self.boot_files.discard(),
                Ok(News::Reached(Step::Output)) => {
                    // The command may be measuring already, so this is no time for a sample.
                    self.stall.first_output = Some(Instant::now());
                    continue;
                }
                Ok(News::Reached(Step::Measured)) => self.sampler.finish(self.qemu.id())?,
                _ => {}
            }
            let mut sample = self.sampler.sample(self.qemu.id())?;
            (sample.standing, sample.resumes) = self.guard.standing();
            events.send(&Event::Sample(sample))?;
            if let Ok(News::Ended(ending)) = news {
                break ending;
            }
            scheduling::set(self.qemu.id(), Waking::Preempts);
            self.stall.when_due(&self.qemu)?;
        };
        self.end_profile(matches!(ending, Some(Ending::Exited(_))))?;
        // What the console has written so far can still be read after this.
        self.console.shutdown(Shutdown::Read)?;
        let _ = console.join();

        let Some(ending) = ending else {
            let status = self.qemu.wait()?;
            if status.success() {
                return Ok(Ending::Reset);
            }
            if status.signal() == Some(libc::SIGKILL) && self.sampler.saw_oom_kill()? {
                return Ok(Ending::PlatformOutOfMemory);
            }
            bail!("the target's QEMU ended ({status}). {}", errors.join().unwrap_or_default());
        };
        if matches!(ending, Ending::Exited(_)) {
            ensure!(self.sampler.clock_attached()?, "the target did not run on the virtual clock");
        }
        Ok(ending)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// Keeps the start of a stream, and reads the rest so that its writer never blocks.
fn first_lines(mut stream: impl Read) -> String {
    let mut start = Vec::new();
    let _ = stream.by_ref().take(MAX_QEMU_ERRORS).read_to_end(&mut start);
    let _ = io::copy(&mut stream, &mut io::sink());
    String::from_utf8_lossy(&start).trim().into()
}
