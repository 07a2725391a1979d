//! What the appliance's systemd units call.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sd_notify::NotifyState;

use super::declared::Declared;
use super::{RESULTS_DIR, SETTINGS_FILE, STARTED_DIR};
use crate::limits::Refusal;
use crate::result::{ResultDir, settle};
use crate::tool::call;
use crate::{run, swap};

pub fn swap_on() -> Result<()> {
    let settings = Declared::read(SETTINGS_FILE)?.swap;
    swap::start(settings.disk.as_deref(), settings.size()?, settings.wipe)
}

pub fn run_declared(name: &str) -> Result<u8> {
    let declared = Declared::read(SETTINGS_FILE)?;
    let target = declared.targets.get(name).ok_or_else(|| Refusal::NotDeclared(name.into()))?;
    if !swap::devices().iter().any(|device| device.is_thin() || device.is_ram()) {
        return Err(Refusal::NoSwap.into());
    }
    if let Some(directory) = &target.directory {
        std::env::set_current_dir(directory)
            .map_err(|error| Refusal::NoDirectory(directory.clone(), error))?;
    }
    let out = Path::new(RESULTS_DIR).join(name).join(ResultDir::new_name(None));
    run::run_declared(&target.to_args(name)?, target, &out, || {
        let _ = fs::write(Path::new(STARTED_DIR).join(name), "");
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    })
}

/// Finishes those that it can write to.
pub fn settle_declared() {
    let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for result in inside(Path::new(RESULTS_DIR)).flat_map(|target| inside(&target.path())) {
        let _ = settle::if_ended(&result.path());
    }
}

/// Stops the targets that are no longer declared, and starts those that are new. One that has
/// ended, or was stopped by hand, stays so.
pub fn reconcile() -> Result<()> {
    // After a power cut. Not as root, since targets write there.
    if let Some((uid, gid)) = super::account() {
        let mut settle = Command::new(crate::install::program()?);
        call(settle.args(["internal", "settle-declared"]).uid(uid).gid(gid))?;
    }
    let declared = Declared::read(SETTINGS_FILE)?.targets;
    for name in in_states("active,activating,failed")? {
        let unit = &unit(&name);
        if !declared.contains_key(&name) {
            say!("Stopping {unit}, which is no longer declared");
            call(Command::new("systemctl").args(["stop", unit]))?;
            // This fails if it has not, as systemd has then forgotten it.
            let _ = call(Command::new("systemctl").args(["reset-failed", unit]));
        }
    }

    let marks = fs::read_dir(STARTED_DIR).with_context(|| format!("cannot read {STARTED_DIR}"))?;
    for mark in marks.flatten() {
        if !declared.contains_key(&*mark.file_name().to_string_lossy()) {
            fs::remove_file(mark.path())?;
        }
    }
    let mut failed = Vec::new();
    for (name, _) in declared.iter().filter(|(_, target)| target.autostart()) {
        let is_new = !Path::new(STARTED_DIR).join(name).exists();
        if is_new && call(Command::new("systemctl").args(["start", &unit(name)])).is_err() {
            failed.push(unit(name));
        }
    }
    ensure!(
        failed.is_empty(),
        "not every target started; see systemctl status {}",
        failed.join(" ")
    );
    Ok(())
}

/// The targets whose units are in one of these states, separated by commas.
pub fn in_states(states: &str) -> Result<Vec<String>> {
    let list = ["list-units", "--plain", "--full", "--no-legend", "--state", states, &unit("*")];
    let name = |line: &str| {
        Some(line.split_whitespace().next()?.split_once('@')?.1.strip_suffix(".service")?.into())
    };
    Ok(call(Command::new("systemctl").args(list))?.lines().filter_map(name).collect())
}

fn unit(name: &str) -> String {
    format!("zerosim-target@{name}.service")
}
