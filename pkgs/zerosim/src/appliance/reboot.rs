//! Carries a declared target across a reboot of its appliance, in a checkpoint beside its results.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use tracing::{info, warn};
use zerosim_model::result::RESULT_JSON;
use zerosim_model::spec::RunSpec;
use zerosim_runner::checkpoint::{self, Checkpoint};
use zerosim_runner::declared::{Declared, Target};
use zerosim_runner::registry::Runs;
use zerosim_runner::result_dir::ResultDir;
use zerosim_runner::{operate, preflight};
use zerosim_sys::appliance::{RESULTS_DIR, SETTINGS_FILE};
use zerosim_sys::files;
use zerosim_sys::install::Install;
use zerosim_sys::machine::Machine;

const SAVED: &str = ".saved";
/// What it is called while its run goes on. A target that has moved on must not go back to it.
const IN_USE: &str = ".resumed";
/// The start of its name once it has been set aside.
const UNUSED: &str = "checkpoint-";

fn place(name: &str, state: &str) -> PathBuf {
    Path::new(RESULTS_DIR).join(name).join(state)
}

/// Called as root, before a target's unit is stopped for any reason.
pub fn save(name: &str) -> Result<()> {
    let is_running = Runs::read().live.iter().any(|listed| listed.entry.name == name);
    let survives = |all: Declared| all.targets.get(name).is_some_and(|it| it.survives_reboot);
    if is_running && Declared::read(SETTINGS_FILE).is_ok_and(survives) {
        let state = Command::new("systemctl").arg("is-system-running").output()?.stdout;
        if state.trim_ascii() == b"stopping" {
            operate::checkpoint(name, &place(name, SAVED), true)?;
        }
    }
    Ok(())
}

/// Returns the run that goes on from the last shutdown, if the target was saved then. A checkpoint
/// that cannot be used is kept under another name, and the target is then booted afresh.
pub fn resume(name: &str, target: &Target) -> Result<Option<RunSpec>> {
    let (saved, in_use) = (place(name, SAVED), place(name, IN_USE));
    tidy(name)?;
    if !saved.exists() {
        return Ok(None);
    }
    fs::rename(&saved, &in_use)?;
    match going_on(name, target, &in_use) {
        Ok(spec) => {
            info!("Going on from where the target was at the last shutdown");
            Ok(Some(spec))
        }
        Err(error) => {
            warn!("Booting afresh: {error:#}");
            set_aside(name).map(|()| None)
        }
    }
}

fn going_on(name: &str, target: &Target, path: &Path) -> Result<RunSpec> {
    let was = Checkpoint::open(path)?.manifest.origin.declared;
    let was = was.map(serde_json::from_value::<Target>).transpose()?;
    ensure!(was.is_some_and(|was| !was.differs_from(target)), "its settings have changed");
    let mut spec = target.to_spec(name)?;
    (spec.from, spec.workload) = (Some(path.into()), None);
    spec.command.clear();
    spec.given.clear();
    checkpoint::adopt(&mut spec, "".as_ref())?;
    preflight::check(&spec, &Machine::probe()?, &Install::locate()?)?;
    Ok(spec)
}

fn set_aside(name: &str) -> Result<()> {
    let aside = place(name, &format!("{UNUSED}{}", ResultDir::new_name(None)));
    info!("Keeping the unused checkpoint as {}", aside.display());
    Ok(fs::rename(place(name, IN_USE), aside)?)
}

/// Counts the checkpoints of a target that have been set aside.
pub fn unused_checkpoints(name: &str) -> usize {
    let entries = fs::read_dir(place(name, "")).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(UNUSED)).count()
}

/// Deletes the checkpoint that an earlier run was given, if its target has moved on from there.
/// Otherwise it is the only copy of that target, and is kept.
pub fn tidy(name: &str) -> Result<()> {
    let in_use = place(name, IN_USE);
    if !in_use.exists() {
        return Ok(());
    }
    let id = Checkpoint::open(&in_use).map(|checkpoint| checkpoint.id).ok();
    let has_moved_on = |result: fs::DirEntry| {
        let record: Value =
            files::read_untrusted(&files::open_folder(&result.path()).ok()?, RESULT_JSON)?;
        Some(record["from"]["id"] == *id.as_ref()? && !record["time"]["boot_wall_s"].is_null())
    };
    match fs::read_dir(place(name, ""))?.flatten().filter_map(has_moved_on).any(|has| has) {
        true => Ok(fs::remove_dir_all(in_use)?),
        false => set_aside(name),
    }
}
