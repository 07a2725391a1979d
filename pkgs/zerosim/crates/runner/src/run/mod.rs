//! `0sim run`: the side of a run that faces the user.

mod boot_files;
mod control_server;
mod detach;
mod events;
mod forward;
#[cfg(test)]
mod fuzz;
mod kernel_log;
mod launch;
mod progress;
mod reader;
mod record;
mod restore;
mod shortage;
mod sorter;
pub(crate) mod stdio;
mod storage;
mod supervise;
pub(crate) mod verdict;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Context, Result};
use zerosim_model::result::{KERNEL_CONFIG, Record};
use zerosim_model::settings::{Engine, Kernel};
use zerosim_model::spec::{Forward, RunSpec};
use zerosim_platform::qemu_args;
use zerosim_platform::qemu_args::target::KERNEL_FD;
use zerosim_sys::install::Install;
use zerosim_sys::machine::Machine;
use zerosim_sys::{say, terminal};

use self::control_server::ControlServer;
use self::control_server::save::Savable;
use self::detach::Side;
use self::events::Events;
use self::forward::Forwarder;
use self::launch::Launcher;
use self::supervise::Run;
use crate::activity::Activity;
use crate::checkpoint::{self, Draft, Origin};
use crate::digester::Digester;
use crate::preflight::{self, Settings};
use crate::registry::{Entry, Registration, Runs};
use crate::request::RunningKernel;
use crate::result_dir::ResultDir;
use crate::result_dir::recover::Finalizer;
use crate::{declared, trial};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("--tty needs a terminal on standard input and output")]
    NoTerminal,
    #[error("a target called {0} is running already; stop it, or choose another --name")]
    NameInUse(String),
    #[error("--forward cannot listen on 127.0.0.1:{0}: {1}")]
    NoPort(u16, io::Error),
    #[error("--save and --out name the same folder")]
    SavedAsResult,
}

pub fn run(mut spec: RunSpec) -> Result<u8> {
    checkpoint::adopt(&mut spec, "".as_ref())?;
    let spec = &spec;
    let mut tether = None;
    if spec.detach && !spec.dry_run {
        // SAFETY: nothing has started a thread yet.
        match unsafe { detach::fork() }? {
            Side::Parent(status) => return Ok(status),
            Side::Child(child) => tether = Some(child),
        }
    }
    let (mut machine, install) = (Machine::probe()?, Install::locate()?);
    let mut settings = preflight::check(spec, &machine, &install)?;
    // Try nested KVM only after the preflight, so that what cannot work on any engine is refused at
    // once.
    if settings.platform.engine == Engine::Kvm && !spec.dry_run {
        machine = trial::probe(&spec.platform)?;
        settings = preflight::check(spec, &machine, &install)?;
    }
    let out = ResultDir::choose(spec.out.as_deref(), spec.name.as_deref())?;
    let place = |path: &Path| std::path::absolute(path).ok();
    if spec.save.as_deref().is_some_and(|save| place(save) == place(&out)) {
        return Err(RunError::SavedAsResult.into());
    }
    if spec.dry_run {
        return print_command_lines(&settings, &install).map(|()| 0);
    }
    if spec.tty {
        settings.job.terminal = Some(terminal::size().ok_or(RunError::NoTerminal)?);
    } else if settings.job.argv.is_empty() {
        let had_one = settings.from.as_ref().is_some_and(|from| from.manifest.origin.has_terminal);
        settings.job.terminal = terminal::size().filter(|_| had_one && !spec.detach);
    } else if spec.runs_default_shell() {
        settings.job.terminal = terminal::size();
    }
    let name = &settings.target.name;
    if Runs::read().live.iter().any(|listed| listed.entry.name == *name) && spec.detach {
        return Err(RunError::NameInUse(name.clone()).into());
    }
    start(spec, &machine, &settings, install, &out, None, |dir| {
        let Some(tether) = tether else { return Ok(()) };
        // A failed write is harmless, since `0sim status` shows the name too.
        let _ = writeln!(io::stdout(), "{name}");
        if !spec.quiet {
            say!("0sim: result   {}", dir.shown.display());
        }
        tether.cut()
    })
}

/// Runs a target of the settings file. Calls `accepted` once nothing more can be refused.
pub fn run_declared(
    spec: &RunSpec,
    target: &declared::Target,
    out: &Path,
    accepted: impl FnOnce(),
) -> Result<u8> {
    let (machine, install) = (Machine::probe()?, Install::locate()?);
    let mut settings = preflight::check(spec, &machine, &install)?;
    if spec.runs_default_shell() && !settings.job.argv.is_empty() {
        settings.job.argv = vec!["sleep".into(), "infinity".into()];
    }
    // Both of its streams may be the journal.
    settings.job.merges_output = false;
    let env = &mut settings.job.env;
    // A daemon in the target would take this to mean that systemd is waiting for it.
    env.retain(|(name, _)| name != "NOTIFY_SOCKET");
    env.retain(|(name, _)| !target.environment.keys().any(|declared| name == declared.as_str()));
    env.extend(target.environment.iter().map(|(name, value)| (name.into(), value.into())));
    start(spec, &machine, &settings, install, out, Some(target), |_| {
        accepted();
        Ok(())
    })
}

fn start(
    spec: &RunSpec,
    machine: &Machine,
    settings: &Settings,
    install: Install,
    out: &Path,
    declared: Option<&declared::Target>,
    accepted: impl FnOnce(&ResultDir) -> io::Result<()>,
) -> Result<u8> {
    let digests = Digester::new(&install, "".as_ref()).of(spec, &settings.target.kernel)?;
    let bind = |&forward: &Forward| {
        Forwarder::bind(forward).map_err(|error| RunError::NoPort(forward.host_port, error))
    };
    let forwarders = spec.forward.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
    let kernel_image = File::open(&settings.target.kernel.image)?;
    let draft = spec.save.as_ref().map(|path| Draft::begin(path, &kernel_image)).transpose()?;
    let launcher = Launcher::prepare(spec, settings, install)?;
    // From here on there is a result to finish, whatever signal comes.
    let events = Events::with_signals()?;
    let mut dir = ResultDir::claim(out, spec.out.is_none())?;
    let mut record = record::first(spec, machine, settings, digests);
    // A declared target needs no finalizer, since its unit finishes the result.
    let _finalizer = declared.is_none().then(|| Finalizer::start(&dir.real)).transpose()?;

    let Kernel { release, image, vmlinux, .. } = settings.target.kernel.clone();
    let kernel = RunningKernel { release, image: Some(image), vmlinux, text_address: None };
    let server =
        ControlServer::new(events.sender.clone(), settings.job.clone(), kernel, declared.is_some());
    if !settings.target.ground_truth && settings.target.window > 0 {
        let origin = Origin {
            kernel_config: settings.kernel_config.clone(),
            has_terminal: settings.job.terminal.is_some(),
            idles: spec.idles() && !settings.job.argv.is_empty(),
            declared: declared.map(serde_json::to_value).transpose()?,
            ..Origin::new(spec, &settings.target.kernel, &settings.platform)
        };
        let _ = server.savable.set(Savable { origin, kernel: kernel_image });
    }
    let mut registration = Registration::new(entry(spec, settings, &dir.real, declared));
    let is_shared = machine.is_appliance && settings.platform.engine == Engine::Host;
    for listener in list(&mut registration, is_shared, &mut record)? {
        server.listen(listener);
    }
    forwarders.into_iter().for_each(|forwarder| forwarder.start(server.clone()));
    dir.save(&record).context("cannot write result.json")?;
    if let Some(config) = &settings.kernel_config {
        let written = dir.log(KERNEL_CONFIG).and_then(|mut file| file.write_all(config.as_bytes()));
        written.with_context(|| format!("cannot write {KERNEL_CONFIG}"))?;
    }
    accepted(&dir)?;

    let run = Run::new(spec, settings, record, &mut registration, server, draft);
    let (record, status) = run.follow(launcher, &events, &dir);
    let saved = dir.finish(&record);
    events.close();
    progress::summarize(&record, &dir, spec.quiet);
    saved.context("cannot write result.json").map(|()| status)
}

fn entry(
    spec: &RunSpec,
    settings: &Settings,
    result: &Path,
    declared: Option<&declared::Target>,
) -> Entry {
    Entry {
        name: settings.target.name.clone(),
        pid: std::process::id(),
        activity: Some(Activity::Booting),
        detached: spec.detach || declared.is_some(),
        platform: settings.platform.name.clone(),
        memory_bytes: settings.target.memory,
        result: result.to_string_lossy().into(),
        result_bytes: result.to_str().is_none().then(|| result.into()),
        declared: declared.cloned(),
        ..Entry::default()
    }
}

/// Registers the run, and returns the sockets to serve. A failure is an error only for a detached
/// run, which nobody could find again.
fn list(
    registration: &mut Registration,
    is_shared: bool,
    record: &mut Record,
) -> Result<Vec<UnixListener>> {
    let mut listeners = Vec::new();
    match is_shared.then(|| registration.add_shared()) {
        Some(Err(error)) => record.warnings.push(format!("0sim status cannot list it: {error}")),
        added => listeners.extend(added.into_iter().flatten()),
    }
    match registration.entry.declared.is_none().then(|| registration.add_personal()) {
        Some(Err(error)) if registration.entry.detached && listeners.is_empty() => {
            return Err(error).context("cannot list a detached run under XDG_STATE_HOME");
        }
        added => listeners.extend(added.into_iter().flatten()),
    }
    Ok(listeners)
}

fn print_command_lines(settings: &Settings, install: &Install) -> Result<()> {
    let Settings { target, platform, warnings, .. } = settings;
    let mut stdout = io::stdout();
    if let Some(swap) = platform.swap {
        let network = target.subnet.is_some();
        let qemu = qemu_args::platform::command_line(platform, swap, install, network)?;
        writeln!(stdout, "# The embedded platform\n{}", qemu.to_shell())?;
    }
    writeln!(stdout, "# The target\n{}", qemu_args::target::command_line(target).to_shell())?;
    let image = &target.kernel.image;
    if settings.from.is_none() {
        writeln!(stdout, "# Its kernel, /dev/fd/{KERNEL_FD}, is a copy of {image:?}")?;
    }
    for warning in warnings {
        writeln!(stdout, "# Warning: {warning}")?;
    }
    Ok(())
}
