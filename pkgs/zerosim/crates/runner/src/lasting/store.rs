//! Reads and writes the files in a lasting platform's folder.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zerosim_model::settings::Platform;
use zerosim_model::spec::{EngineChoice, PlatformSpec};
use zerosim_shared::size::Size;
use zerosim_sys::files::{self, Readers};
use zerosim_sys::install::{Install, InstallError};

const SETTINGS: &str = "settings.json";
const BOOT: &str = "boot.json";
const FORMAT: u32 = 1;

/// The options that a lasting platform has been given. Every later release must be able to read
/// this.
#[derive(Serialize, Deserialize)]
struct Settings {
    format: u32,
    #[serde(with = "Options")]
    options: PlatformSpec,
}

/// A [`PlatformSpec`], as format 1 spells it.
#[derive(Serialize, Deserialize)]
#[serde(remote = "PlatformSpec", default = "PlatformSpec::default")]
struct Options {
    engine: EngineChoice,
    platform_memory: Option<Size>,
    platform_cpus: Option<u32>,
    platform_disk: Option<Size>,
    platform_address_bits: Option<u32>,
    shadow_paging: bool,
    platform_append: Option<String>,
}

pub fn read_settings(folder: &Path) -> Result<PlatformSpec> {
    let path = folder.join(SETTINGS);
    let read = || {
        let settings: Settings = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(PlatformSpec::default()),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        ensure!(settings.format <= FORMAT, "a later release of 0sim wrote it");
        Ok(settings.options)
    };
    read().with_context(|| format!("cannot read {}, which you can remove", path.display()))
}

pub fn write_settings(folder: &Path, options: &PlatformSpec) -> Result<()> {
    write(&folder.join(SETTINGS), &Settings { format: FORMAT, options: options.clone() })
}

/// How a lasting platform was last started. Only the same build needs to read this.
#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub pid: u32,
    pub started: SystemTime,
    pub build: String,
    pub platform: Platform,
}

impl Boot {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(BOOT)).ok()?).ok()
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        write(&folder.join(BOOT), self)
    }
}

/// Identifies this build by the platform's root image, which holds the platform's copy of this
/// program.
pub fn build(install: &Install) -> Result<String, InstallError> {
    let path = install.platform_root()?;
    let file = path.metadata().map_err(|_| InstallError::Missing(path.clone()))?;
    Ok(format!("{} {} {}", path.display(), file.len(), file.mtime()))
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    files::publish(path, &text, Readers::AsUmaskSays)
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole_and_a_later_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            fs::write(folder.path().join(SETTINGS), text).unwrap();
            read_settings(folder.path()).map(|options| options.to_flags().join(" "))
        };
        let stored = r#"{"format": 1, "options": {"engine": "tcg", "platform_memory": 1073741824,
            "platform_cpus": 2, "platform_disk": 67108864, "platform_address_bits": 39,
            "shadow_paging": true}}"#;
        assert_eq!(
            read(stored).unwrap(),
            "--engine=tcg --platform-address-bits=39 --platform-cpus=2 --platform-disk=64M \
             --platform-memory=1G --shadow-paging"
        );
        assert!(read(r#"{"format": 2, "options": {}}"#).is_err());
    }
}
