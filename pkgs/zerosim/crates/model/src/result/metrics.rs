//! Reads the metrics that a command has reported, and gives names to the other numbers in a result,
//! so that both can be looked up in the same way.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Number, Value};
use zerosim_shared::metric;
use zerosim_shared::size::MIB;
use zerosim_sys::files;

use super::kernel_events::{self, KernelEvent, Kind};

const MAX_BYTES: u64 = MIB;
const MAX_METRICS: usize = 1000;

pub type Metrics = BTreeMap<String, Number>;

/// Reads the metrics in a result directory. Also returns a warning if some had to be left out.
pub fn of_result(result: &Path) -> (Metrics, Option<String>) {
    let Ok(file) = files::open_plain(&result.join(metric::FILE)) else { return Default::default() };
    let (metrics, fault) = read(file);
    (metrics, fault.map(|fault| format!("the file {}: {fault}", metric::FILE)))
}

/// Reads `name: value` lines. If a name is repeated, its last value counts. Also returns a reason
/// if anything had to be left out.
pub fn read(file: impl Read) -> (Metrics, Option<String>) {
    let (mut bytes, mut metrics, mut fault) = (Vec::new(), Metrics::new(), None);
    let _ = file.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    if bytes.len() as u64 > MAX_BYTES {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        fault = Some("it is over 1M, and the rest was left out".into());
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        match parse(line) {
            Some((name, _)) if name == kernel_events::FIELD => {
                fault.get_or_insert(format!("{name} is a name of 0sim's own, and was left out"));
            }
            Some((name, value)) if metrics.len() < MAX_METRICS || metrics.contains_key(&name) => {
                metrics.insert(name, value);
            }
            Some(_) => drop(fault.get_or_insert(format!("it has over {MAX_METRICS} names"))),
            None => drop(fault.get_or_insert(format!("line {number} is not \"name: number\""))),
        }
    }
    (metrics, fault)
}

fn parse(line: &str) -> Option<(String, Number)> {
    let (name, value) = line.split_once(':')?;
    let whole = value.trim().parse::<i128>().ok().and_then(Number::from_i128);
    let value = whole.or_else(|| Number::from_f64(metric::value(value).ok()?))?;
    Some((metric::name(name).ok()?, value))
}

/// Collects the numbers in a `result.json`. Metrics keep their names, and other fields get names
/// such as `time.target_s`.
pub fn figures(record: &Value) -> BTreeMap<String, f64> {
    let tables = record.as_object().into_iter().flatten();
    let fields = tables.filter_map(|(table, fields)| Some((table, fields.as_object()?)));
    let named = fields.flat_map(|(table, fields)| {
        fields.iter().filter_map(move |(field, value)| {
            let name = match table.as_str() {
                "metrics" => metric::name(field).ok()?,
                _ => format!("{table}.{field}"),
            };
            Some((name, value.as_f64()?))
        })
    });
    // The counts of events come last, so that a metric of the same name cannot hide one.
    named.chain(event_counts(record)).collect()
}

/// Counts a result's kernel events. The total is named `kernel_events`, and each kind has a name
/// such as `kernel_events.warn`.
fn event_counts(record: &Value) -> Vec<(String, f64)> {
    let field = kernel_events::FIELD;
    let Ok(events) = Vec::<KernelEvent>::deserialize(&record[field]) else { return Vec::new() };
    let count = |kind| (format!("{field}.{kind}"), kernel_events::count(&events, kind) as f64);
    let mut counts = Vec::from(Kind::ALL.map(count));
    counts.push((field.into(), counts.iter().map(|(_, count)| count).sum()));
    counts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_as_programs_write_it() {
        let text = "\u{feff}A_ns: 1\r\n\r\n b : -2.5e3 \na_ns:18446744073709551615\nc: nan\n<b>: 1";
        let (metrics, fault) = read(text.as_bytes());
        assert_eq!(json!(metrics), json!({ "a_ns": u64::MAX, "b": -2500.0 }));
        assert_eq!(fault.unwrap(), "line 5 is not \"name: number\"");
    }

    #[test]
    fn a_metric_cannot_hide_the_kernels_events() {
        let (metrics, fault) = read(&b"kernel_events: 0"[..]);
        assert!(metrics.is_empty() && fault.unwrap().contains("a name of 0sim's own"));
        let event = json!({ "kind": "warn", "target_s": 1, "first_line": "", "count": 2 });
        let record = json!({ "metrics": { "kernel_events": 0 }, "kernel_events": [event] });
        assert_eq!(figures(&record)["kernel_events"], 2.0);
    }

    #[test]
    fn a_target_cannot_make_a_result_grow_without_bound() {
        let text: String = (0..1_000_000).map(|n| format!("m{n}: 1234\n")).collect();
        let (metrics, fault) = read(text.as_bytes());
        assert_eq!((metrics.len(), fault.is_some()), (MAX_METRICS, true));
    }
}
