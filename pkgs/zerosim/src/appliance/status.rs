//! `0sim status`: the appliance's targets and its swap.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use zerosim_shared::size::Size;

use super::declared::Declared;
use super::listing::{self, Entry};
use super::{RESULTS_DIR, SETTINGS_FILE, open_folder, read_untrusted, units};
use crate::limits::Refusal;
use crate::swap::{self, Fill};

/// docs/appliance.md describes these fields.
#[derive(Serialize)]
struct Status {
    targets: Vec<Target>,
    swap: SwapStatus,
}

#[derive(Default, Serialize)]
struct Target {
    name: String,
    state: &'static str,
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

#[derive(Serialize)]
pub struct SwapStatus {
    pub bytes: u64,
    devices: Vec<String>,
    thin_fill: Option<Fill>,
}

impl SwapStatus {
    pub fn read() -> Self {
        let devices = swap::devices();
        Self {
            bytes: devices.iter().map(|device| device.bytes).sum(),
            devices: devices.into_iter().map(|device| device.path).collect(),
            thin_fill: Fill::read(),
        }
    }

    pub fn describe(&self) -> String {
        if self.devices.is_empty() {
            return "none; see systemctl status zerosim-swap".into();
        }
        // Each device keeps a page to itself.
        let size = Size(self.bytes.next_multiple_of(1 << 20));
        let fill =
            self.thin_fill.map(|fill| format!("; the disk is {:.0}% full", fill.data * 100.0));
        format!("{size} on {}{}", self.devices.join(", "), fill.unwrap_or_default())
    }
}

pub fn run(json: bool) -> Result<()> {
    let running = listing::running().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Refusal::NotAnAppliance.into(),
        ErrorKind::PermissionDenied => Refusal::NotAMember.into(),
        _ => anyhow::Error::from(error),
    })?;
    // What runs is worth showing even if the settings have a mistake.
    let declared = Declared::read(SETTINGS_FILE).unwrap_or_else(|error| {
        eprintln!("0sim: {error}");
        Declared::default()
    });
    let mut targets: Vec<_> = running.iter().map(|entry| live(entry, &declared)).collect();
    let failed = units::in_states("failed").unwrap_or_default();
    for (name, settings) in &declared.targets {
        if !running.iter().any(|entry| entry.declared.is_some() && entry.name == *name) {
            targets.push(stopped(name, settings.to_args(name)?.memory.0, failed.contains(name)));
        }
    }
    targets.sort_by(|a, b| a.name.cmp(&b.name));

    let status = Status { targets, swap: SwapStatus::read() };
    let text = if json { serde_json::to_string_pretty(&status)? } else { table(&status) };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

fn live(entry: &Entry, declared: &Declared) -> Target {
    Target {
        name: entry.name.clone(),
        state: if entry.booted { "running" } else { "booting" },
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

fn stopped(name: &str, memory_bytes: u64, failed: bool) -> Target {
    // Results are named by their time.
    let results = fs::read_dir(Path::new(RESULTS_DIR).join(name)).into_iter().flatten().flatten();
    let last = results.map(|entry| entry.path()).filter(|p| p.join("result.json").is_file()).max();
    let outcome = |folder: &Path| {
        let record: serde_json::Value = read_untrusted(&open_folder(folder)?, "result.json")?;
        Some(match record["outcome"].as_str()? {
            // It never got to say how it ended.
            "running" => "lost".into(),
            outcome => outcome.escape_default().to_string(),
        })
    };
    Target {
        name: name.into(),
        state: if failed { "failed" } else { "stopped" },
        declared: true,
        memory_bytes,
        last_outcome: last.as_deref().and_then(outcome),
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
        [
            target.name.clone(),
            target.state.into(),
            Size(target.memory_bytes).to_string(),
            target.touched_bytes.map_or("-".into(), |bytes| Size(bytes).to_string()),
            time(target.target_s),
            time(target.hidden_s),
            match &target.last_outcome {
                Some(outcome) => format!("last run: {outcome}"),
                None if target.restart_pending => "restart pending".into(),
                None => String::new(),
            },
        ]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().enumerate().map(|(i, cell)| format!("{cell:0$}  ", width(i)));
        text += cells.collect::<String>().trim_end();
        text += "\n";
    }
    format!("{text}\nswap: {}", status.swap.describe())
}
