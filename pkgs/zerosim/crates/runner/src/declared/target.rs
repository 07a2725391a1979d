//! A `[targets.NAME]` table of the settings file: a run that the appliance makes as a service.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zerosim_model::limits;
use zerosim_model::spec::keys::{self, Key, Keys, Place};
use zerosim_model::spec::{self, EngineChoice, RunSpec};

use super::value;
use crate::preflight::{self, Capacity, SpecError::CheckpointWithoutZbit};

/// The folders of which a target's unit has private copies, which are deleted when it ends.
const PRIVATE: [&str; 2] = ["/tmp", "/var/tmp"];
const OWN_KEYS: [&str; 4] = ["directory", "environment", "autostart", "survive-reboot"];
static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys::of(Place::DeclaredTarget));

/// The settings of a declared target. They are also stored in its registration, which later
/// releases may read while the target runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    pub directory: Option<PathBuf>,
    pub environment: BTreeMap<String, String>,
    autostart: Option<bool>,
    /// Whether it is saved when the appliance shuts down, and goes on after that has booted.
    #[serde(rename = "survive-reboot", skip_serializing_if = "std::ops::Not::not")]
    pub survives_reboot: bool,
    /// Options of `0sim run`, by their keys.
    #[serde(flatten)]
    options: BTreeMap<String, Value>,
}

impl Target {
    pub(super) fn read(name: &str, settings: Vec<(String, Value)>) -> Result<Self> {
        let mut target = Self::default();
        for (key, value) in settings {
            if OWN_KEYS.contains(&key.as_str()) {
                target.set_own(&key, &value).with_context(|| value::place(&key, &value))?;
            } else {
                let option = KEYS.find(&key, &OWN_KEYS)?;
                check_option(option, &value).with_context(|| value::place(&key, &value))?;
                target.options.insert(key, value);
            }
        }
        let spec = target.to_spec(name).map_err(|error| target.bad_value().unwrap_or(error))?;
        limits::check_target_anywhere(spec.memory.0)?;
        // Check the options but not their files: a file that one target lacks must not keep swap,
        // or any other target, from starting.
        preflight::check_options(&spec)?;
        let capacity = if spec.from.is_some() { Capacity::UNKNOWN } else { Capacity::of(&spec) };
        preflight::check_fit(&spec, capacity)?;
        let can_survive = spec.has_zbit() || !target.survives_reboot;
        ensure!(can_survive, "survive-reboot: {CheckpointWithoutZbit}");
        Ok(target)
    }

    /// Returns the error of the first option that is invalid by itself, naming its key and value.
    fn bad_value(&self) -> Option<Error> {
        self.options.iter().find_map(|(key, value)| {
            let args = KEYS.find(key, &[]).and_then(|key| arguments(key, value));
            let parsed = args.and_then(|args| keys::parse_alone(&args));
            parsed.with_context(|| value::place(key, value)).err()
        })
    }

    fn set_own(&mut self, key: &str, value: &Value) -> Result<()> {
        match key {
            "autostart" => self.autostart = Some(value::flag(value)?),
            "survive-reboot" => self.survives_reboot = value::flag(value)?,
            "directory" => {
                let path = value::text(value)?;
                check_path(&path)?;
                self.directory = Some(path.into());
            }
            _ => {
                for (name, value) in value.as_object().context("expected a table")? {
                    let is_name = !name.is_empty() && !name.contains(['=', '\0']);
                    ensure!(is_name, "{name:?} is no variable");
                    self.environment.insert(name.clone(), value::text(value)?);
                }
            }
        }
        Ok(())
    }

    pub fn autostart(&self) -> bool {
        self.autostart.unwrap_or(true)
    }

    /// Whether a target started with `self` has to be restarted to become `other`.
    pub fn differs_from(&self, other: &Self) -> bool {
        let meaning = |target: &Self| {
            let mut spec = target.to_spec("any").ok()?;
            spec.append = vec![spec.append.join(" ")];
            Some((spec.stored(), target.directory.clone(), target.environment.clone()))
        };
        meaning(self) != meaning(other)
    }

    pub fn to_spec(&self, name: &str) -> Result<RunSpec> {
        let mut options: Vec<_> = self.options.iter().collect();
        options.sort_by_key(|(key, _)| *key == "command");
        let mut args = Vec::new();
        for (key, value) in options {
            args.extend(arguments(KEYS.find(key, &[])?, value)?);
        }
        let mut spec = keys::parse(&args)?;
        spec.name = Some(spec::name(name).map_err(|error| anyhow!(error))?);
        spec.platform.engine = EngineChoice::Host;
        if spec.command.is_empty() && spec.workload.is_none() && spec.from.is_none() {
            spec.command = vec!["sleep".into(), "infinity".into()];
        }
        Ok(spec)
    }
}

fn arguments(key: &Key, value: &Value) -> Result<Vec<String>> {
    let mut words = value::words(value)?;
    if words.is_empty() {
        return Ok(Vec::new());
    }
    // A list that is given for an option with one value, such as `pin`, is joined with commas.
    if !key.takes_list() {
        let joined = words.join(",");
        words = vec![if key.is_path() { joined } else { joined.trim().into() }];
    }
    key.arguments(&words, value.is_array())
}

fn check_option(key: &Key, value: &Value) -> Result<()> {
    let words = value::words(value)?;
    ensure!(!words.is_empty() || key.takes_list() || key.name == "pin", "expected one value");
    match key.name.as_str() {
        "share" => words.iter().try_for_each(|folder| check_share(folder)),
        _ if key.is_path() => words.iter().try_for_each(|path| check_path(path)),
        _ => Ok(()),
    }
}

fn check_path(text: &str) -> Result<()> {
    let path = Path::new(text);
    ensure!(path.is_absolute(), "a path must start with /");
    let is_hidden = |folder: &&str| path.starts_with(folder) && path != Path::new(folder);
    if let Some(folder) = PRIVATE.into_iter().find(is_hidden) {
        bail!("a declared target has its own {folder}");
    }
    Ok(())
}

/// Checks the path of a share. The rules are strict because the path goes into the target's unit.
fn check_share(text: &str) -> Result<()> {
    ensure!(!text.contains(char::is_control), "a share cannot have a control character");
    let is_plain = Path::new(text).components().all(|part| part != Component::ParentDir);
    ensure!(is_plain, "write the path of a share without ..");
    check_path(text)?;
    ensure!(PRIVATE.iter().all(|own| Path::new(text) != Path::new(own)), "it has its own {text}");
    Ok(())
}
