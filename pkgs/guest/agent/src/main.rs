//! The init process of a target: it mounts the user's files, runs commands, and reports.

mod boot;
mod boot_log;
mod command;
mod jobs;
mod kernel_log;
mod leftovers;
mod monitor;
mod network;
mod phase;
mod quiet;
mod root;
mod usage;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use rustix::system::{RebootCommand, reboot, uname};
use rustix::time::{ClockId, clock_gettime};
use zerosim_shared::agent::{
    FAILURE_PREFIX, FromAgent, FromJob, MAIN_JOB, PORT, RESULT_DIR, ToAgent,
};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::procfs;

use crate::kernel_log::KernelLog;
use crate::monitor::Monitors;
use crate::phase::Phases;
use crate::root::Root;
use crate::usage::Usage;

fn main() {
    // Refuse to run except as init, since the agent would mount over the system, kill its processes
    // and reboot it.
    if std::process::id() != 1 {
        eprintln!("{FAILURE_PREFIX}this is the init process of a target; use `0sim run`");
        std::process::exit(2);
    }
    if let Err(error) = serve() {
        // The console is the one channel that is sure to work. A reboot ends QEMU.
        eprintln!("{FAILURE_PREFIX}{error:#}");
        let _ = rustix::termios::tcdrain(std::io::stderr());
        let _ = reboot(RebootCommand::Restart);
    }
    loop {
        std::thread::park();
    }
}

fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

fn serve() -> Result<()> {
    boot::prepare()?;
    let mut port = channel::open_port(PORT).context(
        "no virtio-serial port: the kernel needs CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_CONSOLE",
    )?;
    let platform = Sender::new(port.try_clone()?);
    let memory_bytes = procfs::firmware_memory();
    let kernel = uname().release().to_string_lossy().into_owned();
    let text_address = boot::text_address();
    platform.send(&FromAgent::Booted { kernel, memory_bytes, text_address })?;

    let ToAgent::Start(setup, job) = channel::receive(&mut port)? else {
        bail!("the platform sent no command");
    };
    if setup.boots_quietly {
        for piece in boot_log::end_quiet().context("cannot read the kernel's log")?.chunks(1 << 15)
        {
            platform.send(&FromAgent::BootLog(piece.into()))?;
        }
    }
    // A kernel without `CONFIG_PRINTK` has no log to follow.
    let kernel_log = KernelLog::follow(platform.clone()).ok();
    let warn = |text: String| platform.send(&FromAgent::Warning(text));
    if root::enter(&setup, job.cwd.as_ref())? == Root::ReadOnly {
        warn("the target's kernel lacks CONFIG_OVERLAY_FS, so your files were read-only".into())?;
    }
    network::start(setup.subnet)?;
    if !quiet::await_end_of_boot() {
        warn(format!(
            "the target's kernel was still at work {:?} after its boot, and the command started \
             beside that",
            quiet::BOOT_LIMIT
        ))?;
    }

    let usage = Usage::watch(memory_bytes, setup.skips_idle, platform.clone())?;
    let monitors = Monitors::start(&setup.monitors, &job, &platform);
    let phases = Phases::start(platform.clone())?;
    rustix::process::umask(Mode::from_raw_mode(setup.umask));
    let kept: Vec<_> = setup.shares.iter().map(PathBuf::from).chain([RESULT_DIR.into()]).collect();
    let exit = jobs::run(&job, &kept, port, &platform)?;
    phases.finish()?;
    monitors.finish();
    usage.finish()?;
    rustix::fs::sync();
    kernel_log.map_or(Ok(()), |log| log.catch_up())?;
    platform.send(&FromAgent::Uptime(uptime().as_nanos().try_into()?))?;
    Ok(platform.send(&FromAgent::Job(MAIN_JOB, FromJob::Exited(exit)))?)
}
