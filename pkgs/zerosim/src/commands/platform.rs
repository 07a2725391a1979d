//! `0sim platform`: starts, stops, grows and lists lasting platforms.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Arg, Subcommand};
use serde::Serialize;
use zerosim_model::budget::{self, Gauge};
use zerosim_model::settings::Engine;
use zerosim_model::spec::{DEFAULT_PLATFORM, PlatformSpec, name};
use zerosim_model::swap::Summary;
use zerosim_runner::lasting::{BOOT_LIMIT, Boot, Lasting, LastingError};
use zerosim_runner::registry::Runs;
use zerosim_runner::{operate, trial};
use zerosim_shared::size::{Size, TIB};
use zerosim_sys::install::Install;

/// How long to wait for a platform's status. One that runs answers in a second or two, even if it
/// is emulated and busy.
const PATIENCE: Duration = Duration::from_secs(20);
/// A platform that does not answer is taken to be booting if it is younger than this.
const USUAL_BOOT: Duration = Duration::from_secs(120);

/// Rewords the defaults that in `0sim run` depend on the target.
fn with_no_target(option: Arg) -> Arg {
    let help = match option.get_id().as_str() {
        "platform_memory" => "Its RAM [default: 2G]",
        "platform_cpus" => "Its CPUs [default: one if it is emulated, and else all the fast cores]",
        "platform_disk" => "The sparse disk behind its swap [default: 32 times its RAM]",
        "shadow_paging" => "Do without EPT and NPT, at a cost in density",
        _ => return option,
    };
    option.help(help)
}

#[derive(Subcommand)]
pub enum PlatformCommand {
    /// Start one, with these options or else those of its last start
    #[command(mut_args = with_no_target)]
    Start {
        #[arg(default_value = DEFAULT_PLATFORM, value_parser = name)]
        name: String,
        #[command(flatten)]
        platform: PlatformSpec,
    },
    /// Stop one, and free its memory and disk
    Stop {
        #[arg(default_value = DEFAULT_PLATFORM, value_parser = name)]
        name: String,
        /// Stop its targets first
        #[arg(long)]
        force: bool,
    },
    /// List them, with what each has left
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Enlarge one's disk while it runs
    Grow {
        #[arg(default_value = DEFAULT_PLATFORM, value_parser = name)]
        name: String,
        /// The new size
        #[arg(long, value_name = "SIZE", visible_alias = "platform-disk")]
        disk: Size,
    },
}

pub fn run(command: PlatformCommand) -> Result<()> {
    match command {
        PlatformCommand::Start { name, platform } => start(&name, &platform),
        PlatformCommand::Stop { name, force } => stop(&name, force),
        PlatformCommand::Grow { name, disk } => {
            Lasting::existing(&name)?.grow(&Install::locate()?, disk)
        }
        PlatformCommand::Status { json } => {
            let all: Vec<_> = Lasting::all().iter().map(Status::of).collect();
            let text = match (json, all.is_empty()) {
                (true, _) => serde_json::to_string_pretty(&all)?,
                (false, true) => "no platforms; start one with 0sim platform start".into(),
                (false, false) => all.iter().map(Status::describe).collect::<Vec<_>>().join("\n"),
            };
            Ok(writeln!(io::stdout(), "{text}")?)
        }
    }
}

fn start(name: &str, args: &PlatformSpec) -> Result<()> {
    let (lasting, install) = (Lasting::named(name)?, Install::locate()?);
    let platform = lasting.platform(args, &trial::probe(args)?, &install, TIB)?;
    lasting.start(args, &platform, platform.swap.context("it has no disk")?, install)?;
    lasting.greet(BOOT_LIMIT).map(drop)
}

fn stop(name: &str, force: bool) -> Result<()> {
    let lasting = Lasting::existing(name)?;
    let mut targets = Runs::read().live;
    targets.retain(|listed| listed.entry.platform.as_deref() == Some(name));
    if !targets.is_empty() && !force {
        let names: Vec<_> = targets.iter().map(|listed| &*listed.entry.name).collect();
        return Err(LastingError::Busy(name.into(), names.join(", ")).into());
    }
    operate::stop_all(&targets)?;
    lasting.stop()
}

/// The status of a lasting platform. docs/operating.md describes these fields.
#[derive(Default, Serialize)]
pub struct Status {
    name: String,
    state: &'static str,
    pid: Option<u32>,
    engine: Option<Engine>,
    memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
    used_bytes: Option<u64>,
    oom_kills: Option<u64>,
    swap: Option<Summary>,
    budgets: Vec<Gauge>,
}

impl Status {
    pub fn of(lasting: &Lasting) -> Self {
        let mut status =
            Status { name: lasting.name.clone(), state: "stopped", ..Status::default() };
        if !lasting.is_running() {
            return status;
        }
        let Some(Boot { pid, started, platform, .. }) =
            Install::locate().ok().and_then(|install| lasting.boot(&install).ok())
        else {
            return Status { state: "outdated", ..status };
        };
        (status.pid, status.engine) = (Some(pid), Some(platform.engine));
        status.memory_bytes = Some(platform.memory);
        status.disk_bytes = platform.swap.map(|swap| swap.disk);
        match lasting.greet(PATIENCE) {
            Ok((facts, _)) => Status {
                state: "running",
                used_bytes: Some(facts.used_bytes),
                oom_kills: Some(facts.oom_kills),
                swap: Some(facts.swap),
                budgets: facts.gauges,
                ..status
            },
            Err(_) if started.elapsed().is_ok_and(|age| age < USUAL_BOOT) => {
                Status { state: "starting", ..status }
            }
            Err(_) => Status { state: "unresponsive", ..status },
        }
    }

    pub fn describe(&self) -> String {
        let mut text = format!("platform {}: {}", self.name, self.state);
        if let (Some(engine), Some(used), Some(memory), Some(disk)) =
            (self.engine, self.used_bytes, self.memory_bytes, self.disk_bytes)
        {
            let [used, memory, disk] = [used, memory, disk].map(Size);
            let fill = self.swap.as_ref().and_then(|swap| swap.thin_fill).unwrap_or_default();
            let percent = fill.data * 100.0;
            text += &format!(
                " ({engine}); {used} of {memory} in use; its {disk} disk is {percent:.0}% full"
            );
        }
        text + &budget::warnings(&self.budgets)
    }
}
