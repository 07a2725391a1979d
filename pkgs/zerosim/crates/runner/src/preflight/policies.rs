//! Checks the options of memory policies, and wraps the command in them.
//!
//! A policy is a program of the guest's that runs the rest of its command line. The simulator knows
//! no more of it than that.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use zerosim_cbmm::options::Thp;
use zerosim_cbmm::profile;
use zerosim_model::limits::Limit;
use zerosim_model::spec::{PolicySpec, RunSpec};
use zerosim_shared::agent::GUEST_DIR;
use zerosim_shared::settings::Settings;
use zerosim_shared::size::{MIB, PAGE, Size, TIB};
use zerosim_shared::suggest;
use zerosim_sys::files::BadFile;

use super::Capacity;
use super::error::SpecError;

const SCRATCH_DISK: &str = "/dev/vda";
const EXTMEM_POLICIES: [&str; 3] = ["graph", "lru", "sequential"];
const EXTMEM_MAX: u64 = 15 * TIB;
const MIN_LIMIT: u64 = 4 * MIB;

pub fn check_files(spec: &RunSpec) -> Result<(), SpecError> {
    let PolicySpec { cbmm, extmem, .. } = &spec.policies;
    if let Some(path) = cbmm {
        profile::read(path).map_err(|error| BadFile::new(path, error))?;
    }
    if let Some(text) = extmem {
        check_extmem(text, Capacity::of(spec), Path::is_file).map_err(SpecError::ExtMem)?;
    }
    Ok(())
}

pub fn check_fit(spec: &RunSpec, capacity: Capacity) -> Result<(), SpecError> {
    let PolicySpec { extmem, memory_limit, .. } = &spec.policies;
    if let Some(text) = extmem {
        check_extmem(text, capacity, |_| true).map_err(SpecError::ExtMem)?;
    }
    // The command line passes with any `--from`.
    if memory_limit.is_some() && !capacity.may_have_disk {
        return Err(SpecError::LimitWithoutDisk);
    }
    let room = Limit::new(capacity.most_memory(), "the target has no more RAM");
    Ok(memory_limit.map_or(Ok(()), |size| room.check_size("a memory limit", size.0, MIN_LIMIT))?)
}

fn check_extmem(text: &str, capacity: Capacity, exists: fn(&Path) -> bool) -> Result<()> {
    // Put only the keys in lower case, since a value may be a path.
    let lower_key = |item: &str| {
        item.split_once('=')
            .map_or(item.into(), |(key, rest)| format!("{}={rest}", key.to_lowercase()))
    };
    let text = text.split(',').map(lower_key).collect::<Vec<_>>().join(",");
    let mut settings = Settings::parse(&text)?;
    let mut size = |key, least, most| {
        settings.take(key, |text| {
            let Size(bytes) = text.parse()?;
            let fits = (least..=most).contains(&bytes);
            ensure!(fits, "expected {} to {}", Size(least), Size(most));
            Ok(bytes)
        })
    };
    let dram = size("dram", 2 * MIB, capacity.most_memory().min(EXTMEM_MAX))?;
    size("disk", MIB, EXTMEM_MAX)?;
    size("threshold", 16 * PAGE, EXTMEM_MAX)?;
    settings.take("policy", |name| {
        let hint = suggest::or_list(name, "give a path with a /, or one of", &EXTMEM_POLICIES);
        let is_file = name.contains('/') && exists(name.as_ref());
        ensure!(
            is_file || EXTMEM_POLICIES.contains(&&*name.to_lowercase()),
            "no such policy{hint}"
        );
        Ok(())
    })?;
    let swap = settings.take("swap", |path| {
        ensure!(path != SCRATCH_DISK || capacity.may_have_disk, "that needs --scratch-disk");
        Ok(())
    })?;
    settings.finish()?;
    dram.context("dram=SIZE is missing")?;
    swap.with_context(|| format!("swap=PATH is missing; the scratch disk is {SCRATCH_DISK}"))
}

/// Returns the words that go before the command to run it under its policies. The tools that
/// measure come after the one that fragments memory.
pub fn wrappers(spec: &PolicySpec) -> Result<Vec<OsString>, BadFile> {
    let mut argv: Vec<OsString> = Vec::new();
    let mut add = |program: &str, words: &[&dyn AsRef<std::ffi::OsStr>]| {
        argv.push(format!("{GUEST_DIR}/bin/{program}").into());
        argv.extend(words.iter().map(|word| word.as_ref().into()).chain(["--".into()]));
    };
    let thp = spec.thp.or(spec.cbmm.as_ref().map(|_| Thp::Cbmm));
    if let Some(mode) = thp.and_then(|mode| mode.to_possible_value()) {
        add("0sim-cbmm", &[&"thp", &mode.get_name()]);
    }
    if let Some(percent) = spec.fragment {
        add("0sim-cbmm", &[&"fragment", &percent.to_string()]);
    }
    if let Some(interval) = spec.huge_usage {
        add("0sim-cbmm", &[&"usage", &humantime::format_duration(interval).to_string()]);
    }
    if spec.trace_faults {
        add("0sim-cbmm", &[&"trace"]);
    }
    if let Some(Size(bytes)) = spec.memory_limit {
        add("0sim-limit", &[&format!("{bytes}B")]);
    }
    if let Some(path) = &spec.cbmm {
        let real = path.canonicalize().map_err(|e| BadFile::new(path.clone(), e))?;
        add("0sim-cbmm", &[&"run", &"--log", &real]);
    }
    if let Some(text) = &spec.extmem {
        add("0sim-extmem", &[text]);
    }
    Ok(argv)
}
