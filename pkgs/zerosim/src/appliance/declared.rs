//! The appliance's settings file: its swap, and the targets that it runs as services.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Parser, ValueEnum};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use zerosim_shared::size::{Size, TIB};

use super::typed::as_meant;
use crate::cli::{self, EngineChoice, RunArgs};
use crate::limits::{self, Limit, Refusal};
use crate::preflight;
use crate::settings::{Clock, Idle};
use crate::toml_file;

/// Names that stay with a disk across boots, and when it is wiped.
const STABLE_FOLDERS: [&str; 4] = ["by-id", "by-path", "by-partuuid", "by-partlabel"];

#[derive(Debug, Default, PartialEq)]
pub struct Declared {
    pub swap: Swap,
    pub targets: BTreeMap<String, Target>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Swap {
    pub disk: Option<PathBuf>,
    size: Option<String>,
    pub wipe: bool,
}

/// Each of these is the option of `0sim run` with that name, but for the last three.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Target {
    memory: Option<String>,
    cpus: Option<u32>,
    nodes: Option<u32>,
    scratch_disk: Option<String>,
    slow_disk: Option<String>,
    slow_memory: Option<String>,
    slow_event: Vec<String>,
    pin: Vec<usize>,
    kernel: Option<PathBuf>,
    append: String,
    cpu_features: Vec<String>,
    command: Vec<String>,
    workload: Option<String>,
    clock: Option<String>,
    drift: Option<String>,
    idle: Option<String>,
    window: Option<String>,
    timeout: Option<String>,
    pub directory: Option<PathBuf>,
    pub environment: BTreeMap<String, String>,
    autostart: Option<bool>,
}

impl Declared {
    /// Checks all that does not depend on the machine.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Refusal> {
        let path = path.as_ref();
        let declared = toml_file::read_text(path).and_then(|text| Self::parse(&text));
        declared.map_err(|error| Refusal::Settings(path.into(), error))
    }

    fn parse(text: &str) -> Result<Self> {
        let root = toml::Deserializer::from(toml_file::parse(text, "targets", &["environment"])?);
        let table = Table::deserialize(root).map_err(|error| toml_file::explain(text, &error))?;
        let mut declared = Self::default();
        for (key, value) in toml_file::with_plain_keys(table.into())? {
            match (key.as_str(), value) {
                ("swap", value) => {
                    declared.swap = section(value).and_then(Swap::checked).context("swap")?;
                }
                ("targets", Value::Table(targets)) => {
                    for (name, value) in targets {
                        let target = section(value).and_then(|t: Target| t.checked(&name));
                        let target = target.with_context(|| format!("target {name:?}"))?;
                        declared.targets.insert(name, target);
                    }
                }
                _ => bail!("found {key:?}, and expected [swap] or [targets.NAME]"),
            }
        }
        Ok(declared)
    }
}

fn section<T: DeserializeOwned>(value: Value) -> Result<T> {
    let typed = |(key, value): (String, Value)| {
        let value = as_meant(&key, value).with_context(|| key.clone())?;
        Ok((key, value))
    };
    let table =
        toml_file::with_plain_keys(value)?.into_iter().map(typed).collect::<Result<Table>>();
    let section = table?.try_into();
    section.map_err(|error| anyhow!("{}", error.to_string().trim().replace('\n', " ")))
}

/// Parses a setting that is given, and names it and its value if that fails.
fn setting<T, E: Display>(
    key: &str,
    value: &Option<String>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let parsed = |text| parse(text).map_err(|error| anyhow!("{key} = {text:?}: {error}"));
    value.as_deref().map(parsed).transpose()
}

impl Swap {
    pub fn size(&self) -> Result<Option<u64>> {
        let Some(Size(size)) = setting("size", &self.size, str::parse)? else { return Ok(None) };
        let limit = Limit::new(15 * TIB, "a swap device holds under 16T");
        limit.check_size("a size", size, limits::MIN_DISK)?;
        Ok(Some(size))
    }

    fn checked(self) -> Result<Self> {
        self.size()?;
        match &self.disk {
            None => ensure!(!self.wipe, "wipe is set, and there is no disk to wipe"),
            Some(disk) => ensure!(
                is_stable(disk),
                "disk = {disk:?} may name another disk at the next boot; use a name in /dev/disk/{}",
                STABLE_FOLDERS.join(", "),
            ),
        }
        Ok(self)
    }
}

fn is_stable(disk: &Path) -> bool {
    let parts: Vec<_> =
        disk.strip_prefix("/dev/disk").iter().flat_map(|p| p.components()).collect();
    matches!(parts[..], [Component::Normal(folder), Component::Normal(_)]
        if STABLE_FOLDERS.iter().any(|stable| folder == *stable))
}

impl Target {
    pub fn autostart(&self) -> bool {
        self.autostart.unwrap_or(true)
    }

    /// Whether a target started with `self` has to be restarted to become `other`.
    pub fn differs_from(&self, other: &Self) -> bool {
        *self != Self { autostart: self.autostart, ..other.clone() }
    }

    pub fn to_args(&self, name: &str) -> Result<RunArgs> {
        let mut args = RunArgs::parse_from(["run"]);
        args.name = Some(cli::name(name).map_err(|error| anyhow!(error))?);
        args.platform.engine = EngineChoice::Host;
        args.memory = setting("memory", &self.memory, str::parse)?.unwrap_or(args.memory);
        args.cpus = self.cpus.unwrap_or(args.cpus);
        args.nodes = self.nodes.unwrap_or(args.nodes);
        args.scratch_disk = setting("scratch-disk", &self.scratch_disk, str::parse)?;
        args.slow_disk = setting("slow-disk", &self.slow_disk, str::parse)?;
        ensure!(
            args.slow_disk.is_none() || args.scratch_disk.is_some(),
            "slow-disk needs scratch-disk"
        );
        args.slow_memory = setting("slow-memory", &self.slow_memory, str::parse)?;
        for event in &self.slow_event {
            ensure!(args.slow_memory.is_some(), "slow-event needs slow-memory");
            args.slow_event.extend(setting("slow-event", &Some(event.clone()), str::parse)?);
        }
        let pin: Vec<_> = self.pin.iter().map(usize::to_string).collect();
        args.pin = setting("pin", &(!pin.is_empty()).then(|| pin.join(",")), str::parse)?;
        args.kernel = self.kernel.clone();
        args.append = vec![self.append.clone()];
        for feature in &self.cpu_features {
            let feature = setting("cpu-features", &Some(feature.clone()), cli::cpu_feature)?;
            args.cpu_features.extend(feature);
        }
        args.workload = setting("workload", &self.workload, cli::workload)?;
        let clock = |text: &str| Clock::from_str(text.trim(), true).or(Err("use virtual or host"));
        args.clock = setting("clock", &self.clock, clock)?.unwrap_or(args.clock);
        args.drift = setting("drift", &self.drift, cli::drift)?;
        let idle =
            |text: &str| Idle::from_str(text.trim(), true).or(Err("use auto, paced or skip"));
        args.idle = setting("idle", &self.idle, idle)?.unwrap_or(args.idle);
        args.window = setting("window", &self.window, str::parse)?;
        args.timeout = setting("timeout", &self.timeout, cli::timeout)?;
        args.command = match (&self.command[..], &args.workload) {
            ([], None) => vec!["sleep".into(), "infinity".into()],
            ([_, ..], Some(_)) => bail!("it has both a command and a workload"),
            (command, _) => command.iter().map(Into::into).collect(),
        };
        Ok(args)
    }

    fn checked(self, name: &str) -> Result<Self> {
        let args = self.to_args(name)?;
        limits::target_memory_anywhere().check_size(
            "a target",
            args.memory.0,
            limits::MIN_TARGET,
        )?;
        preflight::check_anywhere(&args)?;
        for (key, path) in [("kernel", &self.kernel), ("directory", &self.directory)] {
            let Some(path) = path else { continue };
            ensure!(path.is_absolute(), "{key} = {path:?} must start with /");
            let is_hidden = |folder: &&str| path.starts_with(folder) && path != Path::new(folder);
            if let Some(folder) = ["/tmp", "/var/tmp"].into_iter().find(is_hidden) {
                bail!("{key} = {path:?} cannot work: a declared target has its own {folder}");
            }
        }
        for name in self.environment.keys() {
            ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} is no variable");
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: impl AsRef<[u8]>) -> Result<Declared, String> {
        Declared::parse(&toml_file::decode(text.as_ref())).map_err(|e| format!("{e:#}"))
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        let clean = "[targets.Big]\ncpu-features = ['+avx2']\nenvironment = { Ab = 'é' }\n";
        let messy = "\u{feff}[ TARGETS.Big ] \r\nCPU_Features=['+avx2']\rEnvironment={Ab='é'}";
        let utf16: Vec<_> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(clean).unwrap().targets["Big"].environment["Ab"], "é");
        assert_eq!(parse(messy), parse(clean));
        assert_eq!(parse(utf16), parse(clean));
    }

    #[test]
    fn a_value_means_the_same_with_quotes_or_brackets_and_without() {
        let clean = "[targets.'v6.1']\ntimeout = '90'\ncpus = 2\nautostart = false\npin = [2, 3]\n\
                     cpu-features = ['+a', '-b']\nappend = 'a b'\ncommand = ['sleep', '5']\n\
                     environment = { N = '1' }";
        let typed = b"# 1 \xb5s\n[targets.v6.1]\ntimeout = 90\ncpus = ' 2'\nautostart = 'False'\n\
                      pin = '2-3'\ncpu-features = '+a,-b'\nappend = ['a', 'b']\n\
                      command = ['sleep', 5]\nenvironment = { N = 1 }";
        assert_eq!(parse(typed).unwrap(), parse(clean).unwrap());
        let mangled = parse(b"[targets.a]\nenvironment = { A = '\xb5' }").unwrap_err();
        assert!(mangled.contains("is not in UTF-8"), "{mangled}");
    }

    #[test]
    fn mistakes_name_their_place_and_value() {
        for (text, message) in [
            ("\n[swap", "line 2: "),
            ("[target.a]", "found \"target\""),
            ("[swap]\ndisk = '/dev/sdb'", "swap: disk = \"/dev/sdb\" may name another"),
            ("[swap]\ndisk = '/dev/disk/by-id/../../sdb'", "may name another"),
            ("[swap]\ndisk = '/dev/disk/by-uuid/1'", "may name another"),
            ("[swap]\nwipe = true", "no disk to wipe"),
            ("[swap]\nsize = '16T'", "The largest that fits is 15T"),
            ("[swap]\nsize = '1T'\nSIZE = '2T'", "size is given twice"),
            ("[targets.'a b']", "target \"a b\": a name is"),
            ("[targets.a]\nmemory = '512'", "target \"a\": memory = \"512\": a size needs a unit"),
            ("[targets.a]\nmemory = 512", "memory = \"512\": a size needs a unit"),
            ("[targets.a]\ncpus = 'two'", "string \"two\", expected u32 in `cpus`"),
            ("[targets.'v6.1']\n[targets.v6.1]", "\"v6.1\" is given twice"),
            ("[targets.a]\nmemory = '64T'", "a target of 64T cannot work"),
            ("[targets.a]\nnodes = 0", "at least 1 node"),
            ("[targets.a]\nscratch_disk = '1'", "scratch-disk = \"1\": a size needs a unit"),
            ("[targets.a]\nslow-disk = 'latency=1ms'", "slow-disk needs scratch-disk"),
            ("[targets.a]\nslow-memory = 'size=16G,read=1us'", "a slow tier of 16G cannot"),
            ("[targets.a]\nmemroy = '1G'", "unknown field `memroy`"),
            ("[targets.a]\ncpus = 1025", "1025 vCPUs cannot work"),
            ("[targets.a]\ndrift = '100'", "drift = \"100\": expected a time with a unit"),
            ("[targets.a]\nidle = 'Skip'\nclock = 'host'", "needs the virtual clock"),
            ("[targets.a]\ncpus = 2\nclock = 'Host'\npin = [3, 3]", "2 vCPUs cannot work: --pin"),
            ("[targets.a]\npin = [1, 5000]", "pin: \"1,5000\": expected CPU numbers below"),
            ("[targets.a]\ndirectory = '/tmp/work'", "has its own /tmp"),
            ("[targets.a]\nwindow = '1M'", "a window of 1M"),
            ("[targets.a]\nkernel = 'bzImage'", "must start with /"),
            ("[targets.a]\ncommand = ['ls']\nworkload = 'touch'", "both a command and a workload"),
            ("[targets.a]\ncommand = [\"\\u0000\"]", "has a NUL"),
            ("[targets.a]\nenvironment = { 'A=B' = '' }", "is no variable"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    #[test]
    fn autostart_alone_needs_no_restart() {
        let declared = parse("[targets]\na = {}\nb = { autostart = false }\nc = { append = 'x' }");
        let targets = declared.unwrap().targets;
        assert!(!targets["a"].differs_from(&targets["b"]));
        assert!(targets["a"].differs_from(&targets["c"]));
    }
}
