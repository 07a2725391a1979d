//! `--quartz`: slow memory as Quartz's `nvmemul.ini` describes it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use zerosim_model::slow::memory::MemorySpec;
use zerosim_shared::suggest;
use zerosim_sys::toml_file;

use super::libconfig::{self, Setting};

/// The keys that are followed. Each row has Quartz's key, the flags that must be on for it, our
/// setting, and the unit of its number.
const KEYS: [(&str, &[&str], &str, &str); 5] = [
    ("latency.read", LATENCY, "read", "ns"),
    ("latency.write", LATENCY, "write", "ns"),
    ("latency.min_epoch_duration_us", LATENCY, "min-epoch", "us"),
    ("latency.max_epoch_duration_us", LATENCY, "max-epoch", "us"),
    ("bandwidth.read", &["bandwidth.enable"], "bandwidth", "M"),
];
const LATENCY: &[&str] = &["latency.enable", "latency.inject_delay"];
const WRITE_BANDWIDTH: &str = "bandwidth.write";

/// Reads an `nvmemul.ini`. Also returns notes on the settings that it has not followed.
pub fn read(path: &Path) -> Result<(MemorySpec, Vec<String>)> {
    parse(&toml_file::read_text(path)?)
}

fn parse(text: &str) -> Result<(MemorySpec, Vec<String>)> {
    let mut settings = BTreeMap::new();
    for setting in libconfig::parse(text)? {
        let Setting { path, line, .. } = &setting;
        ensure!(!settings.contains_key(path), "line {line}: {path} is given twice");
        settings.insert(path.clone(), setting);
    }
    let is_on = |flag: &&str| match settings.get(*flag) {
        None => Ok(true),
        Some(Setting { value, line, .. }) => (value.to_ascii_lowercase().parse())
            .map_err(|_| anyhow!("line {line}: {flag} is true or false")),
    };

    let (mut ours, mut notes) = (Vec::new(), Vec::new());
    for (key, flags, name, unit) in KEYS {
        let are_on = flags.iter().map(is_on).collect::<Result<Vec<bool>>>()?;
        let Some(Setting { value, line, .. }) = settings.get(key) else { continue };
        let number: u64 = (value.trim_end_matches('L').parse().ok())
            .with_context(|| format!("line {line}: {key} is a whole number, with no unit"))?;
        if are_on.contains(&false) {
            continue;
        }
        ours.push(format!("{name}={number}{unit}"));
        MemorySpec::parse(&ours.join(",")).with_context(|| format!("line {line}"))?;
        let write = settings.get(WRITE_BANDWIDTH).filter(|_| name == "bandwidth");
        if let Some(Setting { line, .. }) = write.filter(|write| write.value != *value) {
            notes.push(format!("line {line}: only {key} counts, as no counter sees writes"));
        }
    }

    let known = || KEYS.iter().flat_map(|key| key.1.iter().chain([&key.0])).copied();
    let is_known = |path: &str| path == WRITE_BANDWIDTH || known().any(|known| known == path);
    let mut others: Vec<_> = settings.values().filter(|setting| !is_known(&setting.path)).collect();
    others.sort_by_key(|setting| setting.line);
    if let [first, ..] = others[..] {
        let paths: Vec<_> = others.iter().take(20).map(|setting| setting.path.as_str()).collect();
        let is_ours = |path: &&&str| path.starts_with("lat") || path.starts_with("band");
        let last = |path: &'_ str| path.rsplit('.').next().unwrap_or_default().to_owned();
        let words: Vec<_> = known().map(last).collect();
        let hint = |path: &&str| suggest::nearest(&last(path), words.iter().map(String::as_str));
        let meant = paths.iter().filter(is_ours).find_map(hint).unwrap_or_default();
        notes.push(format!(
            "from line {}, no meaning here: {}{meant}",
            first.line,
            paths.join(", ")
        ));
    }
    let spec = MemorySpec::parse(&ours.join(","))?;
    ensure!(spec.is_slow(), "it turns on no latency and no bandwidth");
    Ok((spec, notes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "
        latency: { enable = True; read = 400; write = 900; min_epoch_duration_us = 5000;
                   max_epoch_duration_us = 20000; calibration = false; };
        bandwidth: { enable = true; read = 3000; write = 100; };
        topology: { physical_nodes = \"0,1\"; };";

    #[test]
    fn a_file_is_the_same_as_the_option_and_the_rest_gets_a_note() {
        let (spec, notes) = parse(FILE).unwrap();
        let option = "read=400ns,write=900ns,min-epoch=5ms,max-epoch=20ms,bandwidth=3000M";
        assert_eq!(spec, option.parse().unwrap());
        assert!(notes[0].starts_with("line 4: only bandwidth.read counts"));
        assert!(notes[1].ends_with("here: latency.calibration, topology.physical_nodes"));
        let (spec, _) = parse(&FILE.replace("True", "FALSE")).unwrap();
        assert_eq!(spec, "bandwidth=3000M".parse().unwrap());
        assert!(parse(&FILE.replace("write = 9", "wirte = 9")).unwrap().1[1].ends_with("write?"));
    }

    #[test]
    fn a_bad_value_has_its_line() {
        for (old, new, message) in [
            ("400", "400ns", "line 2: latency.read is a whole number"),
            ("400", "4000000", "line 2: read=4000000ns: expected a time"),
            ("20000", "20", "line 3: min-epoch is longer than max-epoch"),
            ("true", "1", "line 4: bandwidth.enable is true or false"),
            ("write = 100", "READ = 1", "line 4: bandwidth.read is given twice"),
            (FILE, "debug: { level = 1; };", "it turns on no latency"),
        ] {
            let error = format!("{:#}", parse(&FILE.replace(old, new)).unwrap_err());
            assert!(error.starts_with(message), "{new}: {error}");
        }
    }
}
