//! The init process of a target: it mounts the user's files, runs commands, and reports.

mod boot;
mod boot_log;
mod command;
mod ending;
mod files;
mod freeze;
mod jobs;
mod keep;
mod kernel_log;
mod leftovers;
mod life;
mod machine;
mod mappings;
mod monitor;
mod network;
mod output;
mod phase;
mod quiet;
mod root;
mod usage;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::system::{RebootCommand, reboot, uname};
use rustix::time::{ClockId, clock_settime};
use zerosim_shared::agent::{FAILURE_PREFIX, FromAgent, PORT, ToAgent};
use zerosim_shared::channel::{self, Sender};
use zerosim_shared::procfs;

use crate::kernel_log::KernelLog;
use crate::life::Life;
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

fn serve() -> Result<()> {
    boot::prepare()?;
    let mut port = channel::open_port(PORT).context(
        "no virtio-serial port: the kernel needs CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_CONSOLE",
    )?;
    let platform = Sender::new(port.try_clone()?);
    let memory_bytes = procfs::firmware_memory();
    let kernel = uname().release().to_string_lossy().into_owned();
    let text_address = boot::text_address();
    let greeting = FromAgent::Booted { kernel, memory_bytes, text_address };
    platform.send(&greeting)?;

    let ToAgent::Start(setup, job) = channel::receive(&mut port)? else {
        bail!("the platform sent no command");
    };
    // The platform's time of day need not be the user's, who has just edited some files.
    clock_settime(ClockId::Realtime, setup.time_of_day.try_into()?)?;
    if setup.boots_quietly {
        for piece in boot_log::end_quiet().context("cannot read the kernel's log")?.chunks(1 << 15)
        {
            platform.send(&FromAgent::BootLog(piece.into()))?;
        }
    }
    // A kernel without `CONFIG_PRINTK` has no log to follow.
    let kernel_log = KernelLog::follow(platform.clone()).ok();
    let warn = |text: String| platform.send(&FromAgent::Warning(text));
    let root = Arc::new(Root::enter(&setup, job.cwd.as_ref())?);
    if root.written("/".as_ref()).is_none() {
        warn("the target's kernel lacks CONFIG_OVERLAY_FS, so your files were read-only".into())?;
    }
    machine::prepare(&setup, &job)?;
    network::start(setup.subnet)?;
    if !quiet::await_end_of_boot() {
        warn(format!(
            "the target's kernel was still at work {:?} after its boot, and the command started \
             beside that",
            quiet::BOOT_LIMIT
        ))?;
    }

    let usage = Usage::watch(memory_bytes, setup.skips_idle, platform.clone())?;
    Life { platform, root, usage, kernel_log, greeting }.run(port, *setup, job)
}
