//! Stores and finds calibrations. A user has one for each engine, and an appliance has one that all
//! its users share.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zerosim_model::clock::{Calibration, MAX_CREDIT_CYCLES};
use zerosim_model::settings::Engine;
use zerosim_sys::appliance;
use zerosim_sys::files::{self, Readers};

const FORMAT: u32 = 1;
/// The `StateDirectory=` of zerosim-calibrate.service.
const SHARED: &str = "/var/lib/zerosim-calibration";

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    calibration: Calibration,
}

/// Returns the files that may hold an engine's calibration. A new one is written to the first.
fn paths(engine: Engine) -> Vec<PathBuf> {
    let is_shared = engine == Engine::Host && appliance::is_this_machine();
    let is_ours = is_shared && rustix::process::geteuid().is_root();
    let personal = files::state_dir("calibration").ok().filter(|_| !is_ours);
    let folders = personal.into_iter().chain(is_shared.then(|| SHARED.into()));
    folders.map(|folder| folder.join(format!("{engine}.json"))).collect()
}

fn read(path: &Path) -> Result<Option<Calibration>> {
    let stored: Stored = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    ensure!(stored.format <= FORMAT, "a later release of 0sim wrote it");
    ensure!(stored.calibration.credit_cycles <= MAX_CREDIT_CYCLES, "its credit is too large");
    Ok(Some(stored.calibration))
}

/// Finds the stored calibration that matches this platform's fingerprint, if there is one.
pub fn find(engine: Engine, fingerprint: &str) -> Result<Option<Calibration>> {
    for path in paths(engine) {
        let found = read(&path)
            .with_context(|| format!("cannot use {}; run 0sim calibrate", path.display()))?;
        if let Some(found) = found.filter(|found| found.fingerprint == fingerprint) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

pub fn credit(engine: Engine, fingerprint: &str) -> Result<u64> {
    Ok(find(engine, fingerprint)?.map_or(0, |found| found.credit_cycles))
}

/// Returns the path for a new calibration. Its folder is made now, so that a failure comes before
/// the measuring.
pub fn prepare(engine: Engine) -> Result<PathBuf> {
    let path =
        paths(engine).into_iter().next().context("neither XDG_STATE_HOME nor HOME is set")?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(path)
}

pub fn write(path: &Path, calibration: Calibration) -> Result<()> {
    let text = serde_json::to_string_pretty(&Stored { format: FORMAT, calibration })? + "\n";
    files::publish(path, &text, Readers::Anyone)
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_what_cannot_be_trusted_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("host.json");
        assert!(read(&path).unwrap().is_none());

        let stored = r#"{"format": 1, "fingerprint": "x", "tsc_khz": 1000000,
            "leaks": [["CPUID", {"least": 20, "typical": 21}]], "credit_cycles": 18}"#;
        let credit = |text: &str| {
            fs::write(&path, text).unwrap();
            read(&path).ok().flatten().map(|found| found.credit_cycles)
        };
        assert_eq!(credit(stored), Some(18));
        for damaged in [&stored.replace(": 1,", ": 2,"), &stored.replace("18", "100001"), "{"] {
            assert_eq!(credit(damaged), None, "{damaged}");
        }
    }
}
