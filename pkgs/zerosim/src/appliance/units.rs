//! The commands with which an appliance's systemd units set up swap, and start, stop and recover
//! declared targets.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use sd_notify::NotifyState;
use tracing::info;
use zerosim_platform::swap;
use zerosim_runner::declared::Declared;
use zerosim_runner::result_dir::{ResultDir, recover};
use zerosim_runner::{checkpoint, run};
use zerosim_sys::appliance::{self, RESULTS_DIR, SETTINGS_FILE, STARTED_DIR};
use zerosim_sys::tool::call;

use super::{reboot, sandbox};

/// Why a declared target cannot be started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{SETTINGS_FILE} declares no target {0:?}")]
    NotDeclared(String),
    #[error("this appliance has no swap; see systemctl status zerosim-swap")]
    NoSwap,
    #[error("cannot enter {}: {}", .0.display(), .1)]
    NoDirectory(PathBuf, io::Error),
    #[error("its share or network has changed; run systemctl restart zerosim-targets first")]
    SandboxOutdated,
    #[error("the user zerosim cannot write to the share {}: {}", .0.display(), .1)]
    Share(PathBuf, io::Error),
}

pub fn swap_on() -> Result<()> {
    let settings = Declared::read(SETTINGS_FILE)?.swap;
    swap::start(settings.disk.as_deref(), settings.size, settings.wipe)
}

pub fn run_declared(name: &str) -> Result<u8> {
    let declared = Declared::read(SETTINGS_FILE)?;
    let target = declared.targets.get(name).ok_or_else(|| StartError::NotDeclared(name.into()))?;
    if !swap::devices().iter().any(|device| device.is_thin() || device.is_ram()) {
        return Err(StartError::NoSwap.into());
    }
    if let Some(directory) = &target.directory {
        std::env::set_current_dir(directory)
            .map_err(|error| StartError::NoDirectory(directory.clone(), error))?;
    }
    let mut spec = target.to_spec(name)?;
    if !sandbox::is_current(&unit(name), &spec) {
        return Err(StartError::SandboxOutdated.into());
    }
    for share in &spec.share {
        access(share, Access::WRITE_OK).map_err(|e| StartError::Share(share.clone(), e.into()))?;
    }
    match reboot::resume(name, target)? {
        Some(resumed) => spec = resumed,
        None => checkpoint::adopt(&mut spec, "".as_ref())?,
    }
    let out = Path::new(RESULTS_DIR).join(name).join(ResultDir::new_name(None));
    let status = run::run_declared(&spec, target, &out, || {
        let _ = fs::write(Path::new(STARTED_DIR).join(name), "");
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    });
    reboot::tidy(name).and(status)
}

/// Finishes the results of declared targets that died, as far as this user can write to them.
pub fn recover_declared() {
    let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for result in inside(Path::new(RESULTS_DIR)).flat_map(|target| inside(&target.path())) {
        let _ = recover::if_ended(&result.path());
    }
}

/// Stops the targets that are no longer declared, and starts those that are new. One that has
/// ended, or was stopped by hand, stays so.
pub fn reconcile() -> Result<()> {
    // Finish any results that a power cut has left. Do not do so as root, since targets write
    // there.
    if let Some((uid, gid)) = appliance::account() {
        let mut recover = Command::new(zerosim_sys::install::program()?);
        call(recover.args(["internal", "recover-declared"]).uid(uid).gid(gid))?;
    }
    let declared = Declared::read(SETTINGS_FILE)?.targets;
    let specs = declared.iter().map(|(name, target)| Ok((unit(name), target.to_spec(name)?)));
    sandbox::update(&specs.collect::<Result<_>>()?)?;
    for name in in_states("active,activating,failed")? {
        let unit = &unit(&name);
        if !declared.contains_key(&name) {
            info!("Stopping {unit}, which is no longer declared");
            call(Command::new("systemctl").args(["stop", unit]))?;
            // This fails if the unit had not failed, as systemd has then forgotten it.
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

/// Lists the declared targets whose units are in one of `states`, which are separated by commas.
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
