//! Reads the appliance's settings file, which describes its swap and the targets that it runs as
//! services.

mod swap;
mod target;
mod value;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use toml::{Table, Value};
use zerosim_sys::files::BadFile;
use zerosim_sys::toml_file;

pub use self::swap::Swap;
pub use self::target::Target;

#[derive(Debug, Default)]
pub struct Declared {
    pub swap: Swap,
    pub targets: BTreeMap<String, Target>,
}

impl Declared {
    /// Reads the settings file, and checks all that does not depend on the machine.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, BadFile> {
        let path = path.as_ref();
        let declared = toml_file::read_text(path).and_then(|text| Self::parse(&text));
        declared.map_err(|error| BadFile::new(path, error))
    }

    fn parse(text: &str) -> Result<Self> {
        let root = toml::Deserializer::from(toml_file::parse(text, "targets", &["environment"])?);
        let table = Table::deserialize(root).map_err(|error| toml_file::explain(text, &error))?;
        let mut declared = Self::default();
        for (key, value) in toml_file::with_plain_keys(table.into())? {
            match (key.as_str(), value) {
                ("swap", value) => {
                    declared.swap = settings(value).and_then(Swap::read).context("swap")?;
                }
                ("targets", Value::Table(targets)) => {
                    for (name, value) in targets {
                        let target = settings(value).and_then(|all| Target::read(&name, all));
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

fn settings(table: Value) -> Result<Vec<(String, serde_json::Value)>> {
    let table = toml_file::with_plain_keys(table)?;
    Ok(table.into_iter().map(|(key, value)| (key, value::from_toml(value))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: impl AsRef<[u8]>) -> Result<Declared, String> {
        Declared::parse(&toml_file::decode(text.as_ref())).map_err(|e| format!("{e:#}"))
    }

    fn assert_same(a: impl AsRef<[u8]>, b: &str) {
        let (a, b) = (parse(a).unwrap().targets, parse(b).unwrap().targets);
        assert!(a.keys().eq(b.keys()));
        for (a, b) in a.values().zip(b.values()) {
            assert!(!a.differs_from(b) && a.autostart() == b.autostart(), "{a:?}\n{b:?}");
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        let clean = "[targets.Big]\ncpu-features = ['+avx2']\nenvironment = { Ab = 'é' }\n";
        let messy = "\u{feff}[ TARGETS.Big ] \r\nCPU_Features=['+avx2']\rEnvironment={Ab='é'}";
        let utf16: Vec<_> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(clean).unwrap().targets["Big"].environment["Ab"], "é");
        assert_same(messy, clean);
        assert_same(utf16, clean);
    }

    #[test]
    fn a_value_means_the_same_with_quotes_or_brackets_and_without() {
        let clean = "[targets.'v6.1']\ntimeout = '90'\ncpus = 2\nautostart = false\npin = [2, 3]\n\
                     cpu-features = ['+a', '-b']\nappend = 'a b'\ncommand = ['sleep', 'inf']\n\
                     environment = { N = '1', DAY = '2020-01-01' }";
        let typed = b"# 1 \xb5s\n[targets.v6.1]\ntimeout = 90\ncpus = ' 2'\nautostart = 'False'\n\
                      pin = '2-3'\ncpu-features = '+a,-b'\nappend = ['a', 'b']\n\
                      command = ['sleep', inf]\nenvironment = { N = 1, DAY = 2020-01-01 }";
        assert_same(typed, clean);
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
            ("[targets.a]\nmemory = 512", "memory = 512: a size needs a unit"),
            ("[targets.a]\ncpus = 'two'", "cpus = \"two\": invalid digit"),
            ("[targets.'v6.1']\n[targets.v6.1]", "\"v6.1\" is given twice"),
            ("[targets.a]\nmemory = '64T'", "a target of 64T cannot work"),
            ("[targets.a]\nsurvive-reboot = true\nwindow = '0M'", "a checkpoint needs zbit"),
            ("[targets.a]\nnodes = 0", "at least 1 node"),
            ("[targets.a]\nscratch_disk = '1'", "scratch-disk = \"1\": a size needs a unit"),
            ("[targets.a]\nslow-disk = 'latency=1ms'", "not provided: <--scratch-disk"),
            ("[targets.a]\nslow-memory = 'size=16G,read=1us'", "a slow tier of 16G cannot"),
            ("[targets.a]\nmemroy = '1G'", "no key \"memroy\"; did you mean memory?"),
            ("[targets.a]\nengine = 'tcg'", "a declared target cannot set engine"),
            ("[targets.a]\nshare = ['/srv', 'data']", "must start with /"),
            ("[targets.a]\nshare = \"/srv\\nUser=root\"", "a control character"),
            ("[targets.a]\nshare = '/tmp'", "has its own /tmp"),
            ("[targets.a]\nshare = '/srv/../home'", "without .."),
            ("[targets.a]\nmemory = []", "memory = []: expected one value"),
            ("[targets.a]\ntimeout = inf", "timeout = \"inf\": expected a time"),
            ("[targets.a]\ncpus = 1025", "1025 vCPUs cannot work"),
            ("[targets.a]\ndrift = '100'", "drift = \"100\": expected a time with a unit"),
            ("[targets.a]\nidle = 'Skip'\nclock = 'host'", "needs the virtual clock"),
            ("[targets.a]\ncpus = 2\nclock = 'Host'\npin = [3, 3]", "2 vCPUs cannot work: --pin"),
            ("[targets.a]\npin = [1, 5000]", "pin = [1,5000]: expected CPU numbers below"),
            ("[targets.a]\ndirectory = '/tmp/work'", "has its own /tmp"),
            ("[targets.a]\nwindow = '1M'", "a window of 1M"),
            ("[targets.a]\nkernel = 'bzImage'", "must start with /"),
            ("[targets.a]\ncommand = ['ls']\nworkload = 'touch'", "cannot be used with"),
            ("[targets.a]\ncommand = [\"\\u0000\"]", "has a NUL"),
            ("[targets.a]\nenvironment = { 'A=B' = '' }", "is no variable"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    #[test]
    fn what_must_fit_a_checkpoints_machine_waits_for_that() {
        for option in [
            "memory-limit = '1G'",
            "workload = 'touch:size=100G'",
            "extmem = 'dram=100G,swap=/dev/vda'",
            "slow-memory = 'size=100G,read=1us'",
        ] {
            assert!(parse(format!("[targets.a]\n{option}")).is_err(), "{option}");
            parse(format!("[targets.a]\n{option}\nfrom = '/absent'")).unwrap();
        }
    }

    #[test]
    fn what_fits_no_machine_does_not_wait_for_a_checkpoints() {
        for (options, message) in [
            ("nodes = 0", "at least 1 node"),
            ("nodes = 2\ncpus = 3", "3 vCPUs"),
            ("nodes = 2\nslow-memory = 'size=1G,read=1us'", "--nodes"),
            ("slow-memory = 'size=1M,read=1us'", "a slow tier of 1M"),
            ("memory-limit = '1M'", "a memory limit of 1M"),
            ("extmem = 'dram=1G,swap=/dev/vda,polcy=lru'", "polcy"),
            ("extmem = 'dram=1G'", "swap=PATH is missing"),
        ] {
            let error = parse(format!("[targets.a]\n{options}\nfrom = '/absent'")).unwrap_err();
            assert!(error.contains(message), "{options}: {error}");
        }
    }

    #[test]
    fn every_option_of_a_run_has_a_key() {
        let text = "[targets.a]\nmonitor = 'psi,vmstat:2s'\ncbmm = '/absent'\nnetwork = true\n\
                    share = '/srv'\nfail-if = ['kernel_events > 0']\nloose_clock = 'True'";
        let spec = parse(text).unwrap().targets["a"].to_spec("a").unwrap();
        assert_eq!((spec.monitor.len(), spec.share.len(), spec.fail_if.len()), (2, 1, 1));
        assert!(spec.network && spec.loose_clock && spec.policies.cbmm.is_some());
    }

    #[test]
    fn a_target_that_the_last_release_started_needs_no_restart() {
        let registered = r#"{"memory": "1G", "cpus": null, "nodes": null, "scratch-disk": null,
            "slow-disk": null, "slow-memory": null, "slow-event": [], "pin": [2], "kernel": null,
            "append": "", "cpu-features": [], "command": [], "workload": null, "clock": "virtual",
            "drift": null, "idle": null, "window": null, "timeout": null, "directory": null,
            "environment": {}, "autostart": true}"#;
        let running: Target = serde_json::from_str(registered).unwrap();
        let file = "[targets]\nsame = { memory = '1024M', pin = 2 }\nother = { memory = '1G' }";
        let declared = parse(file).unwrap().targets;
        assert!(!running.differs_from(&declared["same"]));
        assert!(running.differs_from(&declared["other"]));
    }

    #[test]
    fn autostart_alone_needs_no_restart() {
        let declared = parse("[targets]\na = {}\nb = { autostart = false }\nc = { append = 'x' }");
        let targets = declared.unwrap().targets;
        assert!(!targets["a"].differs_from(&targets["b"]));
        assert!(targets["a"].differs_from(&targets["c"]));
    }
}
