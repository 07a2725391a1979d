//! `0sim platform`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use zerosim_shared::size::{Size, TIB};

use super::store::Boot;
use super::{BOOT_LIMIT, Lasting};
use crate::budget::{self, Gauge};
use crate::cli::{PlatformArgs, PlatformCommand};
use crate::install::Install;
use crate::limits::Refusal;
use crate::listing::Runs;
use crate::settings::Engine;
use crate::{operate, swap, trial};

/// A platform that runs answers in a second or two, even emulated and busy.
const PATIENCE: Duration = Duration::from_secs(20);
/// One that is younger, and silent, is taken to be booting.
const USUAL_BOOT: Duration = Duration::from_secs(120);

pub fn run(command: PlatformCommand) -> Result<()> {
    match command {
        PlatformCommand::Start { name, platform } => start(&name, &platform),
        PlatformCommand::Stop { name, force } => stop(&name, force),
        PlatformCommand::Grow { name, disk } => {
            Lasting::existing(&name)?.grow(&Install::locate()?, disk)
        }
        PlatformCommand::Status { json } => {
            let all: Vec<_> = Lasting::all().iter().map(Lasting::status).collect();
            let text = match (json, all.is_empty()) {
                (true, _) => serde_json::to_string_pretty(&all)?,
                (false, true) => "no platforms; start one with 0sim platform start".into(),
                (false, false) => all.iter().map(Status::describe).collect::<Vec<_>>().join("\n"),
            };
            Ok(writeln!(io::stdout(), "{text}")?)
        }
    }
}

fn start(name: &str, args: &PlatformArgs) -> Result<()> {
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
        return Err(Refusal::PlatformBusy(name.into(), names.join(", ")).into());
    }
    operate::stop_all(&targets)?;
    lasting.stop()
}

/// docs/operating.md describes these fields.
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
    swap: Option<swap::Summary>,
    budgets: Vec<Gauge>,
}

impl Lasting {
    pub fn status(&self) -> Status {
        let mut status = Status { name: self.name.clone(), state: "stopped", ..Status::default() };
        if !self.is_running() {
            return status;
        }
        let Some(Boot { pid, started, platform, .. }) =
            Install::locate().ok().and_then(|install| self.boot(&install).ok())
        else {
            return Status { state: "outdated", ..status };
        };
        (status.pid, status.engine) = (Some(pid), Some(platform.engine));
        status.memory_bytes = Some(platform.memory);
        status.disk_bytes = platform.swap.map(|swap| swap.disk);
        match self.greet(PATIENCE) {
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
}

impl Status {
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
