//! `0sim run`: the side of a run that faces the user.

mod activity;
mod desk;
mod detach;
#[cfg(test)]
mod fuzz;
mod inbox;
mod kernel_log;
mod launch;
mod progress;
mod reader;
mod record;
mod shortage;
pub mod stdio;
mod supervise;
pub mod text;
pub mod verdict;

use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Context, Result};

pub use self::activity::Activity;
use self::desk::Desk;
use self::detach::Side;
use self::inbox::Inbox;
use self::launch::Launcher;
use self::supervise::Run;
use crate::appliance::declared;
use crate::cli::RunArgs;
use crate::digests::Digester;
use crate::install::Install;
use crate::kernel::Kernel;
use crate::limits::Refusal;
use crate::listing::{Entry, Listing, Runs};
use crate::machine::Machine;
use crate::operate::request::RunningKernel;
use crate::preflight::{self, Settings};
use crate::result::settle::Undertaker;
use crate::result::{Record, ResultDir};
use crate::settings::{Engine, View};
use crate::{plan, trial};

pub fn run(args: &RunArgs) -> Result<u8> {
    let mut tether = None;
    if args.detach && !args.dry_run {
        // SAFETY: nothing has started a thread yet.
        match unsafe { detach::fork() }? {
            Side::Parent(status) => return Ok(status),
            Side::Child(child) => tether = Some(child),
        }
    }
    let (mut machine, install) = (Machine::probe()?, Install::locate()?);
    let mut settings = preflight::check(args, &machine, &install)?;
    // Only now, so that what cannot work on any engine is refused at once.
    if settings.platform.engine == Engine::Kvm && !args.dry_run {
        machine = trial::probe(&args.platform)?;
        settings = preflight::check(args, &machine, &install)?;
    }
    let out = ResultDir::choose(args.out.as_deref(), args.name.as_deref())?;
    if args.dry_run {
        return print_plans(&settings, &install, &std::path::absolute(out)?).map(|()| 0);
    }
    if args.tty {
        settings.job.terminal = Some(stdio::terminal_size().ok_or(Refusal::NoTerminal)?);
    } else if args.command.is_empty() && args.workload.is_none() && !args.detach {
        settings.job.terminal = stdio::terminal_size();
    }
    let name = &settings.target.name;
    if Runs::read().live.iter().any(|listed| listed.entry.name == *name) && args.detach {
        return Err(Refusal::NameInUse(name.clone()).into());
    }
    start(args, &machine, &settings, install, &out, None, |dir| {
        let Some(tether) = tether else { return Ok(()) };
        // Whoever does not read this can ask `0sim status`.
        let _ = writeln!(io::stdout(), "{name}");
        if !args.quiet {
            say!("0sim: result   {}", dir.shown.display());
        }
        tether.cut()
    })
}

/// Runs a target of the settings file. Calls `accepted` once nothing more can be refused.
pub fn run_declared(
    args: &RunArgs,
    target: &declared::Target,
    out: &Path,
    accepted: impl FnOnce(),
) -> Result<u8> {
    let (machine, install) = (Machine::probe()?, Install::locate()?);
    let mut settings = preflight::check(args, &machine, &install)?;
    let env = &mut settings.job.env;
    // A daemon in the target would take this to mean that systemd is waiting for it.
    env.retain(|(name, _)| name != "NOTIFY_SOCKET");
    env.retain(|(name, _)| !target.environment.keys().any(|declared| name == declared.as_str()));
    env.extend(target.environment.iter().map(|(name, value)| (name.into(), value.into())));
    start(args, &machine, &settings, install, out, Some(target), |_| {
        accepted();
        Ok(())
    })
}

fn start(
    args: &RunArgs,
    machine: &Machine,
    settings: &Settings,
    install: Install,
    out: &Path,
    declared: Option<&declared::Target>,
    accepted: impl FnOnce(&ResultDir) -> io::Result<()>,
) -> Result<u8> {
    let digests = Digester::new(&install, "".as_ref()).of(args, &settings.target.kernel)?;
    let launcher = Launcher::prepare(args, settings, install)?;
    // From here on there is a result to finish, whatever signal comes.
    let inbox = Inbox::with_signals()?;
    let mut dir = ResultDir::claim(out, args.out.is_none())?;
    let mut record = record::first(args, machine, settings, digests, &dir.real);
    // A declared target's unit sees to that.
    let _undertaker = declared.is_none().then(|| Undertaker::hire(&dir.real)).transpose()?;

    let Kernel { release, vmlinux, .. } = settings.target.kernel.clone();
    let kernel = RunningKernel { release, vmlinux, text_address: None };
    let desk = Desk::new(inbox.sender.clone(), settings.job.clone(), kernel, declared.is_some());
    let mut listing = Listing::new(entry(args, settings, &dir.real, declared));
    let is_shared = machine.is_appliance && settings.platform.engine == Engine::Host;
    for listener in list(&mut listing, is_shared, &mut record)? {
        desk.listen(listener);
    }
    dir.save(&record).context("cannot write result.json")?;
    accepted(&dir)?;

    let run = Run::new(args, settings, record, &mut listing, desk);
    let (record, status) = run.follow(launcher, &inbox, &dir);
    let saved = dir.finish(&record);
    inbox.close();
    progress::summarize(&record, &dir, args.quiet);
    saved.context("cannot write result.json").map(|()| status)
}

fn entry(
    args: &RunArgs,
    settings: &Settings,
    result: &Path,
    declared: Option<&declared::Target>,
) -> Entry {
    Entry {
        name: settings.target.name.clone(),
        pid: std::process::id(),
        activity: Some(Activity::Booting),
        detached: args.detach || declared.is_some(),
        platform: settings.platform.name.clone(),
        memory_bytes: settings.target.memory,
        result: result.to_string_lossy().into(),
        result_bytes: result.to_str().is_none().then(|| result.into()),
        declared: declared.cloned(),
        ..Entry::default()
    }
}

/// Only a run that nobody could find again has to be listed.
fn list(listing: &mut Listing, is_shared: bool, record: &mut Record) -> Result<Vec<UnixListener>> {
    let mut listeners = Vec::new();
    match is_shared.then(|| listing.add_shared()) {
        Some(Err(error)) => record.warnings.push(format!("0sim status cannot list it: {error}")),
        added => listeners.extend(added.into_iter().flatten()),
    }
    match listing.entry.declared.is_none().then(|| listing.add_personal()) {
        Some(Err(error)) if listing.entry.detached && listeners.is_empty() => {
            return Err(error).context("cannot list a detached run under XDG_STATE_HOME");
        }
        added => listeners.extend(added.into_iter().flatten()),
    }
    Ok(listeners)
}

fn print_plans(settings: &Settings, install: &Install, out: &Path) -> Result<()> {
    let Settings { target, platform, warnings, .. } = settings;
    let (mut stdout, view) = (io::stdout(), View::new(platform, target, out));
    if let Some(swap) = platform.swap {
        let network = target.subnet.is_some();
        let qemu = plan::platform::plan(platform, swap, install, view.shared(), network)?;
        writeln!(stdout, "# The embedded platform\n{}", qemu.to_shell())?;
    }
    writeln!(stdout, "# The target\n{}", plan::target::plan(target, &view).to_shell())?;
    for warning in warnings {
        writeln!(stdout, "# Warning: {warning}")?;
    }
    Ok(())
}
