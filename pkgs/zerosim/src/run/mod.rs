//! `0sim run`: the side of a run that faces the user.

mod launch;
mod progress;
mod stdio;
mod supervise;
mod verdict;

use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use self::launch::Launcher;
use crate::appliance::declared;
use crate::appliance::listing::Listing;
use crate::cli::RunArgs;
use crate::install::Install;
use crate::limits::Refusal;
use crate::machine::Machine;
use crate::plan;
use crate::preflight::{self, Settings};
use crate::result::{self, Outcome, PlatformRecord, Provenance, Record, ResultDir, TargetRecord};
use crate::settings::{Engine, View};

pub fn run(args: &RunArgs) -> Result<u8> {
    let (machine, install) = (Machine::probe()?, Install::locate()?);
    let mut settings = preflight::check(args, &machine, &install)?;
    let out = ResultDir::choose(args.out.as_deref(), args.name.as_deref())?;
    if args.dry_run {
        return print_plans(&settings, &install, &std::path::absolute(out)?).map(|()| 0);
    }
    if args.tty {
        settings.job.terminal = Some(stdio::terminal_size().ok_or(Refusal::NoTerminal)?);
    } else if args.command.is_empty() && args.workload.is_none() {
        settings.job.terminal = stdio::terminal_size();
    }
    start(args, &machine, &settings, install, &out, None, || {})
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
    env.retain(|(name, _)| !target.environment.keys().any(|declared| name == declared.as_str()));
    env.extend(target.environment.iter().map(|(name, value)| (name.into(), value.into())));
    start(args, &machine, &settings, install, out, Some(target), accepted)
}

fn start(
    args: &RunArgs,
    machine: &Machine,
    settings: &Settings,
    install: Install,
    out: &Path,
    declared: Option<&declared::Target>,
    accepted: impl FnOnce(),
) -> Result<u8> {
    let launcher = Launcher::prepare(&settings.platform, install)?;
    // From here on there is a result to finish, whatever signal comes.
    let inbox = supervise::Inbox::with_signals()?;
    let dir = ResultDir::claim(out, args.out.is_none())?;
    let mut record = first_record(args, machine, settings, &dir.real);
    let mut listing = None;
    if machine.is_appliance && settings.platform.engine == Engine::Host {
        match Listing::create(&record, &dir.real, declared) {
            Ok(created) => listing = Some(created),
            Err(error) => record.warnings.push(format!("0sim status cannot list it: {error}")),
        }
    }
    accepted();
    supervise::run(args, settings, launcher, inbox, &dir, record, listing)
}

fn plan_target(settings: &Settings, out: &Path) -> String {
    let view = if settings.platform.swap.is_some() { View::embedded() } else { View::direct(out) };
    plan::target::plan(&settings.target, &view).to_shell()
}

fn print_plans(settings: &Settings, install: &Install, out: &Path) -> Result<()> {
    let mut stdout = std::io::stdout();
    if let Some(swap) = settings.platform.swap {
        let qemu = plan::platform::plan(&settings.platform, swap, install, out)?.to_shell();
        writeln!(stdout, "# The embedded platform\n{qemu}")?;
    }
    writeln!(stdout, "# The target\n{}", plan_target(settings, out))?;
    for warning in &settings.warnings {
        writeln!(stdout, "# Warning: {warning}")?;
    }
    Ok(())
}

fn first_record(args: &RunArgs, machine: &Machine, settings: &Settings, out: &Path) -> Record {
    let Settings { target, platform, job, warnings } = settings;
    Record {
        format: result::FORMAT,
        name: args.name.clone(),
        outcome: Outcome::Running,
        exit_code: None,
        message: None,
        target: TargetRecord {
            memory_bytes: target.memory,
            cpus: target.cpus,
            kernel: target.kernel.release.clone(),
            clock: target.clock,
            ground_truth: target.ground_truth,
        },
        platform: PlatformRecord {
            engine: platform.engine,
            kernel: String::new(),
            memory_bytes: platform.memory,
            cpus: platform.cpus,
            disk_bytes: platform.swap.map(|swap| swap.disk),
            window_bytes: target.window,
            zswap_pool: String::new(),
            zswap_compressor: String::new(),
            swap_devices: Vec::new(),
        },
        time: Default::default(),
        memory: Default::default(),
        warnings: warnings.clone(),
        provenance: Provenance {
            version: env!("CARGO_PKG_VERSION"),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            argv: std::env::args_os().map(|arg| arg.to_string_lossy().into()).collect(),
            cwd: job.cwd.to_string_lossy().into(),
            cpu_model: machine.cpu_model.clone(),
            kernel_image: target.kernel.image.to_string_lossy().into(),
            target_qemu: plan_target(settings, out),
        },
    }
}
