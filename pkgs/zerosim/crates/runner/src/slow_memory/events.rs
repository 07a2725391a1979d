//! Chooses the perf events that slow memory counts, from `data/events.toml` or from those that the
//! user names.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use zerosim_model::slow::counter::{Counter, Role, Source};
use zerosim_model::slow::memory::MemorySpec;

const TABLES: &str = include_str!("../../../../data/events.toml");

type Events = BTreeMap<String, u64>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    vendor: String,
    family: u32,
    models: Vec<(u32, u32)>,
    stalls: Events,
    hits: Events,
    misses: Events,
    local: Events,
    remote: Events,
    fills: Events,
    remote_fills: Events,
}

pub fn has_counters() -> bool {
    ["cpu", "cpu_core"]
        .iter()
        .any(|pmu| Path::new("/sys/bus/event_source/devices").join(pmu).exists())
}

pub fn of_this_cpu(is_tiered: bool) -> Result<Vec<Counter>> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let fields: BTreeMap<_, _> = fields.map(|(name, value)| (name.trim(), value.trim())).collect();
    let field = |name| fields.get(name).with_context(|| format!("this CPU has no {name}"));
    of_cpu(field("vendor_id")?, field("cpu family")?.parse()?, field("model")?.parse()?, is_tiered)
}

fn of_cpu(vendor: &str, family: u32, model: u32, is_tiered: bool) -> Result<Vec<Counter>> {
    let tables: BTreeMap<String, Vec<Table>> = toml::from_str(TABLES)?;
    let is_ours = |table: &&Table| {
        let has_model = table.models.iter().any(|&(first, last)| (first..=last).contains(&model));
        table.vendor == vendor && table.family == family && has_model
    };
    let unknown = |what| {
        anyhow!("{what} are known for {vendor} family {family} model {model}; see --slow-event")
    };
    let table = tables.values().flatten().find(is_ours).ok_or_else(|| unknown("no events"))?;

    let mut roles = vec![(Role::Stalls, &table.stalls), (Role::Hits, &table.hits)];
    roles.extend(match (is_tiered, table.misses.is_empty()) {
        (true, _) if table.remote.is_empty() => bail!(unknown("no events of a remote node")),
        (true, _) => vec![(Role::Fast, &table.local), (Role::Misses, &table.remote)],
        (false, true) => vec![(Role::Misses, &table.local), (Role::Misses, &table.remote)],
        (false, false) => vec![(Role::Misses, &table.misses)],
    });
    roles.push((Role::Fills, if is_tiered { &table.remote_fills } else { &table.fills }));
    let counters = roles.into_iter().flat_map(|(role, events)| {
        events.values().map(move |&config| Counter { role, source: Source::Raw(config) })
    });
    Ok(counters.collect())
}

/// Keeps only the counters that `spec` needs, since a CPU has few. Adds one for cycles if stalls
/// are counted.
pub fn needed(mut counters: Vec<Counter>, spec: &MemorySpec) -> Result<Vec<Counter>> {
    let has = |role| counters.iter().any(|counter| counter.role == role);
    let (has_stalls, has_fills) = (has(Role::Stalls) && spec.read.is_some(), has(Role::Fills));
    let needs_misses = spec.read.is_some() || (spec.bytes_per_s.is_some() && !has_fills);
    ensure!(has(Role::Misses) || !needs_misses, "no --slow-event counts misses");
    counters.retain(|counter| match counter.role {
        Role::Misses => needs_misses,
        Role::Fills => spec.bytes_per_s.is_some(),
        _ => has_stalls,
    });
    counters.extend(has_stalls.then_some(Counter { role: Role::Cycles, source: Source::Cycles }));
    Ok(counters)
}

#[cfg(test)]
mod tests {
    use super::Role::*;
    use super::*;

    fn roles(cpu: (&str, u32, u32), spec: &str) -> Result<Vec<Role>, String> {
        let spec: MemorySpec = spec.parse().unwrap();
        let counters =
            of_cpu(cpu.0, cpu.1, cpu.2, spec.size.is_some()).and_then(|c| needed(c, &spec));
        Ok(counters.map_err(|e| e.to_string())?.iter().map(|counter| counter.role).collect())
    }

    #[test]
    fn each_cpu_counts_only_what_it_can_and_must() {
        let (xeon, core) = (("GenuineIntel", 6, 0x8f), ("GenuineIntel", 6, 0x9e));
        assert_eq!(roles(xeon, "read=1us"), Ok(vec![Stalls, Hits, Misses, Cycles]));
        assert_eq!(roles(xeon, "bandwidth=1G"), Ok(vec![Fills]));
        let tier = "size=1G,read=1us,bandwidth=1G";
        assert_eq!(roles(xeon, tier), Ok(vec![Stalls, Hits, Fast, Misses, Cycles]));
        assert_eq!(roles(("AuthenticAMD", 25, 1), tier), Ok(vec![Misses, Fills]));
        assert!(roles(core, tier).unwrap_err().starts_with("no events of a remote node are known"));
        assert!(roles(("GenuineIntel", 6, 1), "read=1us").unwrap_err().ends_with("--slow-event"));
    }
}
