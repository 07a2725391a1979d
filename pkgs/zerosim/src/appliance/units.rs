//! What the appliance's systemd units call.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::declared::Declared;
use super::{RESULTS_DIR, SETTINGS_FILE};
use crate::limits::Refusal;
use crate::result::ResultDir;
use crate::tool::call;
use crate::{run, swap};

/// Has a file for each target that has had its automatic start since boot.
const STARTED_DIR: &str = "/run/zerosim/started";

pub fn swap_on() -> Result<()> {
    let settings = Declared::read(SETTINGS_FILE)?.swap;
    swap::start(settings.disk.as_deref(), settings.size()?, settings.wipe)
}

pub fn run_declared(name: &str) -> Result<u8> {
    let declared = Declared::read(SETTINGS_FILE)?;
    let target = declared.targets.get(name).ok_or_else(|| Refusal::NotDeclared(name.into()))?;
    if swap::devices().is_empty() {
        return Err(Refusal::NoSwap.into());
    }
    if let Some(directory) = &target.directory {
        std::env::set_current_dir(directory)
            .map_err(|error| Refusal::NoDirectory(directory.clone(), error))?;
    }
    let out = Path::new(RESULTS_DIR).join(name).join(ResultDir::new_name(None));
    run::run_declared(&target.to_args(name)?, target, &out)
}

/// Stops the targets that are no longer declared, and starts those that are new. One that has
/// ended, or was stopped by hand, stays so.
pub fn reconcile() -> Result<()> {
    let declared = Declared::read(SETTINGS_FILE)?.targets;
    let list = ["list-units", "--plain", "--full", "--no-legend", &unit("*")];
    for line in call(Command::new("systemctl").args(list))?.lines() {
        let unit = line.split_whitespace().next().unwrap_or_default();
        if !declared.keys().any(|name| self::unit(name) == unit) {
            eprintln!("Stopping {unit}, which is no longer declared");
            call(Command::new("systemctl").args(["stop", unit]))?;
            // This fails if it has not, as systemd has then forgotten it.
            let _ = call(Command::new("systemctl").args(["reset-failed", unit]));
        }
    }

    let wanted = |name: &str| declared.get(name).is_some_and(|target| target.autostart());
    fs::create_dir_all(STARTED_DIR).with_context(|| format!("cannot create {STARTED_DIR}"))?;
    for mark in fs::read_dir(STARTED_DIR)?.flatten() {
        if !wanted(&mark.file_name().to_string_lossy()) {
            fs::remove_file(mark.path())?;
        }
    }
    let mut failed = Vec::new();
    for name in declared.keys().filter(|name| wanted(name)) {
        let mark = Path::new(STARTED_DIR).join(name);
        if !mark.exists() {
            match call(Command::new("systemctl").args(["start", &unit(name)])) {
                Ok(_) => fs::write(mark, "")?,
                Err(_) => failed.push(unit(name)),
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "not every target started; see systemctl status {}",
        failed.join(" ")
    );
    Ok(())
}

fn unit(name: &str) -> String {
    format!("zerosim-target@{name}.service")
}
