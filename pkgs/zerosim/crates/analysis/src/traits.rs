//! All the ways in which two runs can differ, each as a name and a short text.

use clap::Parser;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use zerosim_model::digests::{self, Digests};
use zerosim_model::result::StoredSpec;
use zerosim_model::spec::RunSpec;
use zerosim_model::text::tame;
use zerosim_shared::size::Size;

const MAX_CHARS: usize = 160;
/// The options that are not traits, since they do not change what a run measures.
const IGNORED_OPTIONS: [&str; 6] = ["out", "save", "name", "quiet", "detach", "fail-if"];
const NOTED_OPTIONS: [&str; 3] = ["timeout", "platform", "tty"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The user chose the trait. It is an axis wherever it varies.
    Asked,
    /// The trait follows from what was asked, unless something changed between runs. If so, it sets
    /// those runs apart, as a part of the named axis.
    Found(&'static str),
    /// The trait is shown if two sides differ in it, but runs that differ in it are still repeats.
    Noted,
}

/// A run's traits by name, without any that its `result.json` does not record. As axes, later
/// traits are nested inside earlier ones.
pub type Traits = IndexMap<String, (Role, String)>;

/// Shortens a text to one line. If it has to be cut, it gets a digest of the whole, so that it
/// still differs from another.
pub fn short(text: &str) -> String {
    let line = tame(text).replace('\n', " ");
    match line.chars().count() > MAX_CHARS {
        true => format!("{line:.MAX_CHARS$}... ({:.8})", digests::of_bytes(text.as_bytes())),
        false => line,
    }
}

pub fn describe_engine(engine: &str) -> String {
    match engine {
        "exact" => "exact (times are instruction counts, 1ns each)".into(),
        "tcg" => "tcg (times are an emulator's)".into(),
        engine => engine.into(),
    }
}

pub fn describe_command(spec: &StoredSpec) -> String {
    let words = spec.get("command").and_then(Value::as_array).into_iter().flatten();
    let words: Vec<_> = words.filter_map(Value::as_str).collect();
    short(&match spec.get("workload").and_then(Value::as_str) {
        Some(workload) => format!("--workload {workload}"),
        None if words.is_empty() => "none".into(),
        None => shlex::try_join(words.iter().copied()).unwrap_or(words.join(" ")),
    })
}

fn show(value: &Value) -> String {
    match value {
        Value::Null => "not set".into(),
        Value::Array(items) if items.is_empty() => "not set".into(),
        Value::Array(items) => short(&items.iter().map(show).collect::<Vec<_>>().join(" ")),
        Value::String(text) => short(text),
        value => short(&value.to_string()),
    }
}

/// Returns a result's options. For a result from before `spec` was stored, they are parsed from its
/// command line.
fn spec_of(record: &Value) -> Option<StoredSpec> {
    record["spec"].as_object().cloned().or_else(|| {
        let argv = Vec::<String>::deserialize(&record["provenance"]["argv"]).ok()?;
        let is_run = argv.get(1).is_some_and(|command| command == "run");
        is_run.then(|| RunSpec::try_parse_from(&argv[1..]).ok().map(|spec| spec.stored()))?
    })
}

pub fn of(record: &Value) -> Traits {
    let field = |path: &str| record.pointer(path).filter(|value| !value.is_null());
    let text = |path| field(path).map(show);
    let known = |path| text(path).filter(|text| !text.is_empty());
    let size = |path| field(path)?.as_u64().map(|bytes| Size(bytes).exactly());
    let spec = spec_of(record);
    let workload = field("/workload").map(|workload| format!("--workload {}", show(workload)));
    let command = spec.as_ref().map(describe_command).or(workload);
    let is_exact = text("/platform/engine").as_deref() == Some("exact");
    let is_calibrated = field("/clock/credit_cycles").map(|cycles| (*cycles != 0).to_string());

    let mut traits = Traits::new();
    let mut add = |name: &str, role, value: Option<String>| {
        traits.shift_remove(name);
        traits.extend(value.map(|value| (short(name), (role, value))));
    };
    for (name, value) in spec.iter().flatten().take(200) {
        let role = if NOTED_OPTIONS.contains(&&**name) { Role::Noted } else { Role::Asked };
        add(name, role, Some(show(value)).filter(|_| !IGNORED_OPTIONS.contains(&&**name)));
    }
    let kernel_path = known("/provenance/kernel_image").filter(|_| field("/from").is_none());
    add("kernel-path", Role::Noted, kernel_path);
    add("checkpoint-path", Role::Noted, known("/from/path"));
    add("directory", Role::Noted, known("/provenance/cwd"));
    add("platform-ram", Role::Noted, size("/platform/memory_bytes"));
    add("platform-kernel", Role::Found("platform-kernel"), known("/platform/kernel"));
    add("version", Role::Found("version"), known("/provenance/version"));
    add("calibrated", Role::Found("calibrated"), is_calibrated);
    add(
        "processor",
        Role::Found("processor"),
        known("/provenance/cpu_model").filter(|_| !is_exact),
    );
    add("cores", Role::Found("cores"), text("/platform/cores"));
    if let Ok(digests) = Digests::deserialize(&record["digests"]) {
        let brief =
            |digest: Option<&String>| Some(format!("{:.8}", short(digest.map_or("none", |d| d))));
        let inputs = digests::of_bytes(format!("{:?}", digests.inputs).as_bytes());
        add("kernel-digest", Role::Found("kernel"), brief(Some(&digests.kernel)));
        add("modules-digest", Role::Found("kernel"), brief(digests.modules.as_ref()));
        add("program-digest", Role::Found("program"), brief(digests.program.as_ref()));
        add("checkpoint", Role::Found("checkpoint"), brief(digests.checkpoint.as_ref()));
        add("inputs-digest", Role::Found("inputs"), brief(Some(&inputs)));
        for (name, digest) in digests.inputs.iter().take(50) {
            add(&format!("digest of {name}"), Role::Noted, brief(Some(digest)));
        }
    }
    // These replace the options of the same names with the values that the run really had.
    let start = if field("/from").is_some() { "a checkpoint" } else { "a boot" };
    add("from", Role::Asked, Some(start.into()));
    add("command", Role::Asked, command);
    add("workload", Role::Asked, Some(text("/workload").unwrap_or_default()));
    add("memory", Role::Asked, field("/target/memory_bytes").and_then(Value::as_u64).map(memory));
    add("cpus", Role::Asked, text("/target/cpus"));
    add("nodes", Role::Asked, text("/target/nodes"));
    add("engine", Role::Asked, text("/platform/engine"));
    add("clock", Role::Asked, text("/target/clock"));
    add("append", Role::Asked, text("/target/append"));
    add("kernel", Role::Asked, text("/target/kernel"));
    traits
}

/// Formats a size briefly, as in `1.5T`, unless that would round it.
fn memory(bytes: u64) -> String {
    let size = Size(bytes);
    Some(size.to_string()).filter(|text| text.parse() == Ok(size)).unwrap_or(size.exactly())
}
