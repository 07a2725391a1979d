//! All that a run was asked for, as `result.json` keeps it.
//!
//! The keys are the options' names. A value is as one would type it, in one spelling, so that two
//! runs that asked for the same have the same.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Map, Value, json};
use zerosim_shared::duration;
use zerosim_shared::size::Size;

use super::{PlatformArgs, PolicyArgs, RunArgs};

pub type Spec = Map<String, Value>;

fn size(size: &Option<Size>) -> Value {
    json!(size.map(Size::exactly))
}

fn time(time: &Option<Duration>) -> Value {
    json!(time.map(|time| duration::show(time).to_string()))
}

fn path(path: &Option<PathBuf>) -> Value {
    json!(path.as_ref().map(|path| path.to_string_lossy()))
}

fn text(value: &Option<impl ToString>) -> Value {
    json!(value.as_ref().map(ToString::to_string))
}

fn texts(values: &[impl ToString]) -> Value {
    values.iter().map(ToString::to_string).collect()
}

fn choice(value: &impl ValueEnum) -> Value {
    json!(value.to_possible_value().map(|value| value.get_name().to_owned()))
}

pub fn of(args: &RunArgs) -> Spec {
    let (platform, policies): (&PlatformArgs, &PolicyArgs) = (&args.platform, &args.policies);
    let options = [
        ("memory", size(&Some(args.memory))),
        ("cpus", json!(args.cpus)),
        ("nodes", json!(args.nodes)),
        ("scratch-disk", size(&args.scratch_disk)),
        ("slow-disk", text(&args.slow_disk)),
        ("slow-memory", text(&args.slow_memory)),
        ("quartz", path(&args.quartz)),
        ("slow-event", texts(&args.slow_event)),
        ("share", args.share.iter().map(|folder| folder.to_string_lossy()).collect()),
        ("network", json!(args.network)),
        ("pin", text(&args.pin)),
        ("kernel", path(&args.kernel)),
        ("append", json!(args.append)),
        ("cpu-features", args.cpu_features.iter().map(|feature| as_typed(feature)).collect()),
        ("workload", json!(args.workload.as_ref().map(|(text, _)| text))),
        ("monitor", texts(&args.monitor)),
        ("clock", choice(&args.clock)),
        ("drift", time(&args.drift)),
        ("loose-clock", json!(args.loose_clock)),
        ("idle", choice(&args.idle)),
        ("timeout", time(&args.timeout)),
        ("fail-if", texts(&args.fail_if)),
        ("out", path(&args.out)),
        ("name", json!(args.name)),
        ("detach", json!(args.detach)),
        ("tty", json!(args.tty)),
        ("quiet", json!(args.quiet)),
        ("command", args.command.iter().map(|word| word.to_string_lossy()).collect()),
        ("platform", json!(args.lasting)),
        ("window", size(&args.window)),
        ("ground-truth", json!(args.ground_truth)),
        ("stall", time(&args.stall)),
        ("credit", json!(args.credit)),
        ("engine", choice(&platform.engine)),
        ("platform-memory", size(&platform.platform_memory)),
        ("platform-cpus", json!(platform.platform_cpus)),
        ("platform-disk", size(&platform.platform_disk)),
        ("platform-address-bits", json!(platform.platform_address_bits)),
        ("shadow-paging", json!(platform.shadow_paging)),
        ("platform-append", json!(platform.platform_append)),
        ("cbmm", path(&policies.cbmm)),
        ("thp", json!(policies.thp.as_ref().map(choice))),
        ("fragment", json!(policies.fragment)),
        ("trace-faults", json!(policies.trace_faults)),
        ("huge-usage", time(&policies.huge_usage)),
        ("extmem", json!(policies.extmem)),
        ("memory-limit", size(&policies.memory_limit)),
    ];
    options.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// A CPU feature, from QEMU's spelling.
fn as_typed(feature: &str) -> String {
    match feature.strip_suffix("=off") {
        Some(name) => format!("-{name}"),
        None => format!("+{}", feature.trim_end_matches("=on")),
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    fn spec(line: &str) -> Spec {
        of(&RunArgs::parse_from(["run"].into_iter().chain(line.split(' '))))
    }

    #[test]
    fn it_has_every_option_of_a_run_that_leaves_a_result() {
        let (spec, command) = (spec("true"), RunArgs::command());
        let names = command.get_arguments().map(|arg| arg.get_long().unwrap_or("command"));
        let missing: Vec<_> = names.filter(|name| !spec.contains_key(*name)).collect();
        assert_eq!(missing, ["dry-run"]);
    }

    #[test]
    fn its_values_can_be_typed_back() {
        let first = spec(
            "-m 1.5t --scratch-disk 1024M --slow-disk Latency=0.1MS,bandwidth=1G/s --timeout 90 \
             --slow-memory size=1g,read=1us,dram=80ns --slow-event misses=r0x20D1,hits=kvm:kvm_exit \
             --monitor PSI:1.5s --cpu-features +AVX2,-x2apic --fail-if n>1 --thp never --pin 1,2,3",
        );
        assert_eq!((&first["memory"], &first["timeout"]), (&json!("1536G"), &json!("1m 30s")));
        let words = first.iter().flat_map(|(name, value)| {
            let values = value.as_array().map_or(std::slice::from_ref(value), |list| list);
            values.iter().filter_map(move |value| Some(format!("--{name}={}", value.as_str()?)))
        });
        assert_eq!(of(&RunArgs::parse_from(["run".to_owned()].into_iter().chain(words))), first);
    }
}
