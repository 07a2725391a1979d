//! The platform's side of a run: launches the target's QEMU, relays its agent and console, and
//! samples the platform until the target ends.

mod initramfs;
mod opt_in;
mod sampler;
mod stall;
mod unprivileged;

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use zerosim_shared::agent::{FromAgent, ToAgent};
use zerosim_shared::channel::{self, Sender};

use self::opt_in::VirtualClock;
use self::sampler::Sampler;
use self::stall::Stall;
use crate::plan::target::{CONSOLE_FD, INITRAMFS_FD, PORT_FD, plan};
use crate::protocol::{Control, Ending, Event, PORT};
use crate::qemu;
use crate::settings::{Clock, Target, View};
use crate::swap::{self, Device, Fill};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// Looking at the swap disk takes a process. Failed writes count as spilled, so this comes round.
const SPILL_PER_CHECK: u64 = 32 << 20;
const MAX_QEMU_ERRORS: u64 = 4096;

/// Serves the `0sim` outside an embedded platform.
pub fn serve_port(view: &View) -> Result<()> {
    let port = channel::open_port(PORT).context("this is not an embedded platform")?;
    serve(port.try_clone()?, port, view)?;
    // The port sends in the background. Whoever booted us ends us, once it has read everything.
    loop {
        thread::park();
    }
}

/// Runs one target. It is gone when this returns.
pub fn serve(
    mut input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    view: &View,
) -> io::Result<()> {
    let events = Sender::new(output);
    events.send(&Event::Ready(sampler::facts()))?;
    let Control::Run(target) = channel::receive(&mut input)? else {
        return events.send(&Event::Ended(Ending::Stopped));
    };
    let failed = |error| Event::Ended(Ending::Failed(format!("{error:#}")));
    match Session::launch(&target, view) {
        // Taking down a large target is slow, and waits until the news is out.
        Ok(mut session) => {
            events.send(&session.watch(input, &events).map_or_else(failed, Event::Ended))
        }
        Err(error) => events.send(&failed(error)),
    }
}

struct Session {
    qemu: Child,
    agent: UnixStream,
    console: UnixStream,
    sampler: Sampler,
    stall: Stall,
    _loan: Option<unprivileged::Loan>,
}

impl Session {
    fn launch(target: &Target, view: &View) -> Result<Self> {
        let mut command = plan(target, view).command();
        let clock = match target.clock {
            Clock::Virtual => Some(VirtualClock::bind_to(&mut command)?),
            Clock::Host => None,
        };
        if !target.ground_truth {
            opt_in::zbit(&mut command, target.window);
        }
        if let Some(cpus) = &target.pin {
            cpus.confine(&mut command);
        }
        let loan = unprivileged::arrange(&mut command, &view.result)?;
        let (agent, agent_end) = UnixStream::pair()?;
        let (console, console_end) = UnixStream::pair()?;
        let initramfs = initramfs::build(target, view)?;
        qemu::pass_fds(
            &mut command,
            [
                (PORT_FD, agent_end.into()),
                (CONSOLE_FD, console_end.into()),
                (INITRAMFS_FD, initramfs),
            ],
        );
        let sampler = Sampler::start(clock)?;
        let qemu =
            command.stderr(Stdio::piped()).spawn().context("cannot start the target's QEMU")?;
        // If the platform runs out of memory, we should live to say so.
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", qemu.id()), "1000");
        Ok(Self { qemu, agent, console, sampler, stall: Stall::new(target.stall), _loan: loan })
    }

    fn watch(
        &mut self,
        input: impl Read + Send + 'static,
        events: &Sender<Event>,
    ) -> Result<Ending> {
        // `None` means that QEMU is ending by itself.
        let (endings, ending) = mpsc::channel();
        let (agent, sender) = (Sender::new(self.agent.try_clone()?), endings.clone());
        thread::spawn(move || sender.send(Some(relay_controls(input, &agent))));
        let (agent, sender) = (self.agent.try_clone()?, events.clone());
        let first_output = self.stall.first_output.clone();
        thread::spawn(move || endings.send(relay_agent(agent, &sender, &first_output)));
        let (console, sender) = (self.console.try_clone()?, events.clone());
        let console = thread::spawn(move || sender.pump(console, Event::Console));
        let stderr = self.qemu.stderr.take().context("QEMU has no stderr")?;
        let errors = thread::spawn(|| first_lines(stderr));

        let has_no_disk = swap::devices().iter().any(Device::is_ram);
        let mut spill_checked = 0;
        let ending = loop {
            let ending = ending.recv_timeout(SAMPLE_INTERVAL);
            let sample = self.sampler.sample()?;
            let spilled = sample.memory.spilled_bytes;
            events.send(&Event::Sample(sample))?;
            if let Ok(ending) = ending {
                break ending;
            }
            self.stall.when_due(&self.qemu)?;
            if has_no_disk && self.sampler.memory_is_short()? {
                break Some(Ending::PlatformOutOfMemory);
            }
            if spilled >= spill_checked + SPILL_PER_CHECK {
                spill_checked = spilled;
                if Fill::read().is_some_and(|fill| fill.exhausted) {
                    break Some(Ending::PlatformDiskFull);
                }
            }
        };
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

fn relay_controls(mut input: impl Read, agent: &Sender<ToAgent>) -> Ending {
    while let Ok(Control::Agent(message)) = channel::receive(&mut input) {
        // An agent that is gone is noticed by its reader.
        let _ = agent.send(&message);
    }
    Ending::Stopped
}

fn relay_agent(
    mut agent: UnixStream,
    events: &Sender<Event>,
    first_output: &OnceLock<Instant>,
) -> Option<Ending> {
    loop {
        match channel::receive(&mut agent) {
            Ok(FromAgent::Exited(exit)) => return Some(Ending::Exited(exit)),
            Ok(message) => {
                if matches!(message, FromAgent::Stdout(_)) {
                    first_output.get_or_init(Instant::now);
                }
                if let Err(error) = events.send(&Event::Agent(message)) {
                    return Some(Ending::Failed(format!(
                        "cannot pass on the target's output: {error}"
                    )));
                }
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Some(Ending::Failed(format!("the target's agent sent garbage: {error}")));
            }
            Err(_) => return None,
        }
    }
}

/// Keeps the start of a stream, and reads the rest so that its writer never blocks.
fn first_lines(mut stream: impl Read) -> String {
    let mut start = Vec::new();
    let _ = stream.by_ref().take(MAX_QEMU_ERRORS).read_to_end(&mut start);
    let _ = io::copy(&mut stream, &mut io::sink());
    String::from_utf8_lossy(&start).trim().into()
}
