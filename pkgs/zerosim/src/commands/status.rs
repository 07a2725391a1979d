//! `0sim status`: the targets that the user can see, and their platforms.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use zerosim_model::budget::{self, Gauge};
use zerosim_model::result::RESULT_JSON;
use zerosim_model::spec::name;
use zerosim_model::swap::Summary;
use zerosim_platform::swap;
use zerosim_runner::activity::Activity;
use zerosim_runner::declared::Declared;
use zerosim_runner::lasting::Lasting;
use zerosim_runner::registry::{Entry, Runs};
use zerosim_runner::result_dir::recover;
use zerosim_shared::size::Size;
use zerosim_sys::appliance::{self, REGISTRY_DIR, RESULTS_DIR, SETTINGS_FILE};
use zerosim_sys::say;

use super::platform;
use crate::appliance::units;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print it again every two seconds; as JSON, on one line each time
    #[arg(short, long)]
    pub watch: bool,
    /// Only this lasting platform and its targets
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub platform: Option<String>,
}

/// All that `0sim status` shows. docs/operating.md describes these fields.
#[derive(Serialize)]
struct Status {
    targets: Vec<Target>,
    /// The appliance's swap. Like `budgets`, it is empty if no appliance is shown.
    swap: Option<Summary>,
    budgets: Vec<Gauge>,
    platforms: Vec<platform::Status>,
}

#[derive(Default, Serialize)]
struct Target {
    name: String,
    state: &'static str,
    activity: Option<Activity>,
    paused: Option<Gauge>,
    low: Option<Gauge>,
    platform: Option<String>,
    declared: bool,
    restart_pending: bool,
    memory_bytes: u64,
    touched_bytes: Option<u64>,
    target_s: Option<f64>,
    hidden_s: Option<f64>,
    pid: Option<u32>,
    result: Option<String>,
    last_outcome: Option<String>,
}

pub fn run(args: &StatusArgs) -> Result<()> {
    loop {
        let status = read(args.platform.as_deref())?;
        let text = match (args.json, args.watch) {
            (true, true) => serde_json::to_string(&status)?,
            (true, false) => serde_json::to_string_pretty(&status)?,
            (false, true) if io::stdout().is_terminal() => {
                CLEAR_SCREEN.to_owned() + &table(&status)
            }
            (false, true) => table(&status) + "\n",
            (false, false) => table(&status),
        };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
            Ok(()) if args.watch => thread::sleep(WATCH_INTERVAL),
            _ => return Ok(()),
        }
    }
}

fn read(only: Option<&str>) -> Result<Status> {
    let platforms =
        only.map_or(Ok(Lasting::all()), |name| Lasting::existing(name).map(|l| vec![l]))?;
    // Ask the platforms first, as they may take a while to answer.
    let platforms: Vec<_> = platforms.iter().map(platform::Status::of).collect();
    let Runs { live, ended } = Runs::read();
    let is_member = fs::read_dir(REGISTRY_DIR).is_ok();
    if appliance::is_this_machine() && !is_member && live.is_empty() && platforms.is_empty() {
        return Err(appliance::NotAMember.into());
    }

    let shows_appliance = is_member && only.is_none();
    // What runs is worth showing even if the settings have a mistake.
    let declared = shows_appliance.then(|| Declared::read(SETTINGS_FILE)).transpose();
    let declared = declared.inspect_err(|error| say!("0sim: {error}"));
    let declared = declared.unwrap_or_default().unwrap_or_default();
    let mut targets: Vec<_> = live.iter().map(|listed| running(&listed.entry, &declared)).collect();
    targets.extend(ended.iter().map(detached));
    let failed =
        shows_appliance.then(|| units::in_states("failed").ok()).flatten().unwrap_or_default();
    for (name, settings) in &declared.targets {
        if !targets.iter().any(|target| target.declared && target.name == *name) {
            targets.push(stopped(name, settings.to_spec(name)?.memory.0, failed.contains(name)));
        }
    }
    targets.retain(|target| only.is_none() || target.platform.as_deref() == only);
    targets.sort_by(|a, b| a.name.cmp(&b.name));

    let budgets =
        shows_appliance.then(zerosim_platform::budget::platform).transpose()?.unwrap_or_default();
    Ok(Status { targets, swap: shows_appliance.then(swap::summary), budgets, platforms })
}

fn running(entry: &Entry, declared: &Declared) -> Target {
    Target {
        name: entry.name.clone(),
        state: if entry.booted { "running" } else { "booting" },
        activity: entry.activity,
        paused: entry.paused,
        low: entry.low,
        platform: entry.platform.clone(),
        declared: entry.declared.is_some(),
        restart_pending: entry.restart_pending(declared),
        memory_bytes: entry.memory_bytes,
        touched_bytes: Some(entry.touched_bytes),
        target_s: Some(entry.target_s),
        hidden_s: Some(entry.hidden_s),
        pid: Some(entry.pid),
        result: Some(entry.result.clone()),
        last_outcome: None,
    }
}

/// Describes a detached run that has ended.
fn detached(entry: &Entry) -> Target {
    let last_outcome = recover::last_outcome(&entry.result_dir());
    let is_fine = matches!(last_outcome.as_deref(), Some("ok" | "interrupted"));
    Target {
        name: entry.name.clone(),
        state: if is_fine { "stopped" } else { "failed" },
        platform: entry.platform.clone(),
        memory_bytes: entry.memory_bytes,
        result: Some(entry.result.clone()),
        last_outcome,
        ..Target::default()
    }
}

fn stopped(name: &str, memory_bytes: u64, failed: bool) -> Target {
    // Results are named by their time, so the greatest name is the latest.
    let results = fs::read_dir(Path::new(RESULTS_DIR).join(name)).into_iter().flatten().flatten();
    let last: Option<PathBuf> =
        results.map(|entry| entry.path()).filter(|path| path.join(RESULT_JSON).is_file()).max();
    Target {
        name: name.into(),
        state: if failed { "failed" } else { "stopped" },
        declared: true,
        memory_bytes,
        last_outcome: last.as_deref().and_then(recover::last_outcome),
        result: last.map(|folder| folder.to_string_lossy().into()),
        ..Target::default()
    }
}

fn table(status: &Status) -> String {
    let time = |seconds: Option<f64>| {
        let whole = |seconds| humantime::format_duration(Duration::from_secs(seconds as u64));
        seconds.map_or("-".into(), |seconds| whole(seconds).to_string())
    };
    let heads = ["NAME", "STATE", "MEMORY", "TOUCHED", "TARGET TIME", "HIDDEN", ""];
    let mut rows = vec![heads.map(String::from)];
    rows.extend(status.targets.iter().map(|target| {
        let notes = [
            target.platform.as_ref().map(|name| format!("on {name}")),
            target.paused.or(target.low).map(|gauge| gauge.to_string()),
            target.last_outcome.as_ref().map(|outcome| format!("last run: {outcome}")),
            target.restart_pending.then(|| "restart pending".into()),
        ];
        [
            target.name.clone(),
            target.activity.map_or(target.state.into(), |activity| activity.to_string()),
            Size(target.memory_bytes).to_string(),
            target.touched_bytes.map_or("-".into(), |bytes| Size(bytes).to_string()),
            time(target.target_s),
            time(target.hidden_s),
            notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 7]| {
        let cells = row.iter().enumerate().map(|(i, cell)| format!("{cell:0$}  ", width(i)));
        cells.collect::<String>().trim_end().to_owned()
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    let warnings = budget::warnings(&status.budgets);
    let swap = status.swap.iter().map(|swap| format!("swap: {}{warnings}", swap.describe()));
    let platforms: Vec<_> = swap.chain(status.platforms.iter().map(|p| p.describe())).collect();
    if !platforms.is_empty() {
        lines.extend([String::new()].into_iter().chain(platforms));
    }
    lines.join("\n")
}
