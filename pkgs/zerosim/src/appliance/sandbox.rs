//! Opens a declared target's unit just as far as its `share`, `network` and `forward` need.
//!
//! `zerosim-target@.service` has no network, and can write only to its own folders. A target that
//! asks for more gets a drop-in under `/run`, which is made again at each boot.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use zerosim_model::spec::RunSpec;
use zerosim_sys::files::{self, Readers};
use zerosim_sys::tool::call;

const UNITS: &str = "/run/systemd/system";
/// A marker file that exists while systemd has not read the latest change.
const UNREAD: &str = "/run/zerosim/sandbox-unread";
const FILE: &str = "0sim-sandbox.conf";

/// Returns the text of a target's drop-in, which is empty if the target needs none.
fn drop_in(spec: &RunSpec) -> String {
    let (mut unit, mut service) = (String::new(), String::new());
    for folder in &spec.share {
        let folder = folder.to_string_lossy();
        let quoted = folder.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
        unit += &format!("RequiresMountsFor=\"{quoted}\"\n");
        // With the `-`, a folder that is missing is left for the run to complain of.
        service += &format!("ReadWritePaths=\"-{quoted}\"\n");
    }
    if spec.network {
        unit += "Wants=network-online.target\nAfter=network-online.target\n";
    }
    if spec.network || !spec.forward.is_empty() {
        service += "PrivateNetwork=no\n";
    }
    if service.is_empty() { service } else { format!("[Unit]\n{unit}[Service]\n{service}") }
}

fn path(unit: &str) -> PathBuf {
    Path::new(UNITS).join(format!("{unit}.d")).join(FILE)
}

pub fn is_current(unit: &str, spec: &RunSpec) -> bool {
    fs::read_to_string(path(unit)).unwrap_or_default() == drop_in(spec)
}

/// Writes the drop-in of each of `units`, removes those of all other units, and reloads systemd if
/// anything has changed.
pub fn update(units: &BTreeMap<String, RunSpec>) -> Result<()> {
    let mut has_changed = Path::new(UNREAD).exists();
    for folder in fs::read_dir(UNITS)?.flatten() {
        let name = folder.file_name();
        if !units.contains_key(name.to_string_lossy().trim_end_matches(".d")) {
            has_changed |= fs::remove_file(folder.path().join(FILE)).is_ok();
        }
    }
    for (unit, spec) in units.iter().filter(|(unit, spec)| !is_current(unit, spec)) {
        let path = path(unit);
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| files::publish(&path, &drop_in(spec), Readers::Anyone))
            .with_context(|| format!("cannot write {}", path.display()))?;
        has_changed = true;
    }
    if has_changed {
        fs::write(UNREAD, "")?;
        call(Command::new("systemctl").arg("daemon-reload"))?;
        fs::remove_file(UNREAD)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn it_opens_only_what_is_asked_for_and_a_path_stays_text() {
        let of = |args: &[&str]| drop_in(&RunSpec::parse_from([&["run"], args].concat()));
        assert_eq!(of(&[]), "");
        assert!(of(&["--network"]).ends_with("[Service]\nPrivateNetwork=no\n"));
        assert!(of(&["--forward=80"]).ends_with("[Unit]\n[Service]\nPrivateNetwork=no\n"));
        let lines = of(&["--share", r#"/a %i" /\"#]);
        assert_eq!(lines.lines().last(), Some(r#"ReadWritePaths="-/a %%i\" /\\""#));
    }
}
