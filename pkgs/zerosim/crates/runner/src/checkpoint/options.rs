//! The options that describe a machine, and so are fixed by its checkpoint.

use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::Value;
use zerosim_model::result::StoredSpec;
use zerosim_model::settings::Platform;
use zerosim_model::spec::{EngineChoice, RunSpec, keys};
use zerosim_model::text::tame;
use zerosim_sys::files::BadFile;

use super::Checkpoint;

/// Lists each fixed option once, with its field.
macro_rules! fixed {
    ($($key:literal => $($field:ident).+,)*) => {
        const FIXED: &[&str] = &[$($key),*];

        fn take_fixed(spec: &mut RunSpec, saved: RunSpec) {
            $(spec.$($field).+ = saved.$($field).+;)*
        }
    };
}

fixed! {
    "memory" => memory,
    "cpus" => cpus,
    "nodes" => nodes,
    "scratch-disk" => scratch_disk,
    "slow-disk" => slow_disk,
    "slow-memory" => slow_memory,
    "slow-event" => slow_event,
    "quartz" => quartz,
    "share" => share,
    "network" => network,
    "user" => user,
    "kernel" => kernel,
    "append" => append,
    "cpu-features" => cpu_features,
    "clock" => clock,
    "loose-clock" => loose_clock,
    "engine" => platform.engine,
    "platform-address-bits" => platform.platform_address_bits,
    "shadow-paging" => platform.shadow_paging,
}

const PATHS: [&str; 3] = ["share", "kernel", "quartz"];

pub fn is_fixed(key: &str) -> bool {
    FIXED.contains(&key)
}

/// The arguments that give `key` its value in `spec`, in one spelling. Paths start from `folder`.
fn arguments(key: &str, spec: &StoredSpec, folder: &Path) -> Vec<String> {
    let argument = |value: &Value| match value {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(format!("--{key}")),
        Value::String(path) if PATHS.contains(&key) => {
            let real = folder.join(path).canonicalize().unwrap_or(path.into());
            Some(format!("--{key}={}", real.display()))
        }
        Value::String(text) => Some(format!("--{key}={text}")),
        number => Some(format!("--{key}={number}")),
    };
    let values = spec[key].as_array().map_or(std::slice::from_ref(&spec[key]), |list| list);
    let mut arguments: Vec<_> = values.iter().filter_map(argument).collect();
    if key == "share" {
        arguments.sort();
    }
    arguments
}

/// The arguments that make the machine of `spec` again, with what was chosen for it.
pub(super) fn of_machine(spec: &RunSpec, platform: &Platform) -> Vec<String> {
    let mut stored = spec.stored();
    stored["engine"] = platform.engine.to_string().into();
    stored["shadow-paging"] = (platform.shadow_paging && platform.swap.is_some()).into();
    let needed = spec.workload.as_ref().map(|(_, workload)| workload.kernel_params());
    let needed = needed.filter(|params| !params.is_empty() && spec.from.is_none());
    stored["append"] = needed.into_iter().chain(spec.append.iter().map(|a| &**a)).collect();
    FIXED.iter().flat_map(|key| arguments(key, &stored, "".as_ref())).collect()
}

/// Gives a run with `--from` the machine of its checkpoint, and refuses options that contradict it.
/// Paths start from `folder`.
pub fn adopt(spec: &mut RunSpec, folder: &Path) -> Result<(), BadFile> {
    let Some(path) = spec.from.clone() else { return Ok(()) };
    let checkpoint = Checkpoint::open(&folder.join(&path))?;
    let saved =
        keys::parse(&checkpoint.manifest.origin.options).context("its options make no sense");
    let saved = saved.map_err(|error| BadFile::new(&path, error))?;
    let refuse = |why: String| Err(BadFile::new(&path, anyhow!(tame(&why))));

    let (ours, theirs) = (spec.stored(), saved.stored());
    let is_open = |key: &str| key == "engine" && spec.platform.engine == EngineChoice::Auto;
    for key in spec.given.iter().filter(|key| is_fixed(key) && !is_open(key)) {
        let [asked, had] = [&ours, &theirs].map(|spec| arguments(key, spec, folder).join(" "));
        if asked != had {
            let had = if had.is_empty() { format!("no --{key}") } else { had };
            return refuse(format!("its target has {had}, which {asked} contradicts"));
        }
    }
    let needed = spec.workload.as_ref().map_or("", |(_, workload)| workload.kernel_params());
    if !saved.append.join(" ").contains(needed) {
        return refuse(format!("the workload needs a target that has booted with {needed}"));
    }
    if let Some(share) = saved.share.iter().find(|share| !share.is_dir()) {
        return refuse(format!("its target shares {}, which is no folder here", share.display()));
    }
    take_fixed(spec, saved);
    Ok(())
}
